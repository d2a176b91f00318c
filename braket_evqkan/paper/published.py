"""The paper's figures: mean, median, minimum and maximum of the sum of absolute test errors.

From Wakaura, Mulyawan and Suksmono, arXiv:2503.22604, before its version 4. Each was measured
over 10 attempts, with 10 training points and 50 test points.
"""

Figures = tuple[float, float, float, float]

TRAIN_SIZE = 10

TABLE_1: dict[str, Figures] = {
    "qnn": (25.965271, 25.688473, 14.535198, 35.561974),
    "vqkan": (22.609012, 22.95691, 19.876415, 24.682033),
    "avqkan": (22.380898, 21.933966, 16.90373, 28.293902),
    "evqkan": (15.088392, 15.118825, 13.120516, 18.640238),
    "kan": (13.496748, 13.549015, 9.588354, 18.890697),
    "lstm": (18.454765, 17.128299, 16.301804, 24.840287),
}
TABLE_2: dict[str, Figures] = {
    "qnn": (30.160192, 26.056678, 18.386881, 47.954906),
    "vqkan": (41.594678, 40.219988, 35.749299, 51.371662),
    "avqkan": (49.054574, 48.7032, 47.80512, 50.433543),
    "evqkan": (29.627604, 32.453662, 17.349453, 39.013591),
    "kan": (13.299804, 13.90222, 11.098981, 15.365817),
    "lstm": (48.324874, 48.412144, 47.458184, 49.048699),
}
TABLE_3: dict[str, dict[str, Figures]] = {
    "equation8": {"transposed": TABLE_1["evqkan"], "qnn": TABLE_1["qnn"]},
    "exponential": {
        "transposed": (29.217728, 28.199258, 25.958048, 34.785128),
        "qnn": (26.846101, 25.881893, 17.682263, 40.463479),
    },
    "logarithm": {
        "transposed": (1.957241, 2.005758, 1.255589, 2.670427),
        "qnn": (11.266087, 11.300752, 8.653199, 14.404135),
    },
    "fraction": {
        "transposed": (27.452014, 27.740392, 24.718224, 29.842958),
        "qnn": (20.399586, 20.862449, 12.623779, 24.732792),
    },
    "radius": {
        "transposed": (12.407651, 12.595418, 10.90763, 14.011901),
        "qnn": (18.851256, 18.31309, 14.915787, 28.090903),
    },
}
TABLE_4: dict[str, Figures] = {
    "evqkan": (48.105533, 45.816094, 37.844375, 60.291046),
    "transposed": (26.993835, 24.444128, 19.672796, 44.55341),
}
TABLE_4_SECONDS = {"evqkan": 6296, "transposed": 8541}
