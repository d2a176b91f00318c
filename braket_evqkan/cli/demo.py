"""Train on the paper's equation 8, run the circuits on Braket's simulator, and show the results."""

import argparse

from braket_evqkan.cli.output import add_json_option, note, print_json, print_table

TRAINING_ROWS, TEST_ROWS, SHOWN_ROWS, SHOTS = 200, 50, 8, 2000
BASELINES = {"gp": "Gaussian process", "linear": "linear", "constant": "constant"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--seed", type=int, default=0, help="the seed of the points, the training and the shots"
    )
    add_json_option(parser)


def run(args: argparse.Namespace) -> None:
    from braket_evqkan.estimators.methods import METHODS, Spec
    from braket_evqkan.estimators.regressor import EVQKANRegressor
    from braket_evqkan.paper.tasks import fitting_task

    x, y, x_test, y_test = fitting_task(
        "equation8", seed=args.seed, train_size=TRAINING_ROWS, test_size=TEST_ROWS
    )
    note(f"Training on {TRAINING_ROWS} points of exp(sin(x0² + x1²) + sin(x2² + x3²)), in [-1, 1].")
    model = EVQKANRegressor(random_state=args.seed).fit(x, y)
    circuits = model.circuits(x_test[0])
    gates = sum(len(step.target) == 2 for step in circuits[0].instructions)
    note(
        f"Running {TEST_ROWS} new points on Braket's simulator: {SHOTS:,} shots each, over "
        f"{len(circuits)} circuits of {circuits[0].qubit_count} qubits and {gates} two-qubit gates."
    )
    result = model.run(x_test, device="local", shots=SHOTS, seed=args.seed)
    predictions = {"EVQKAN, from shots": result.values, "EVQKAN, exact": result.exact}
    for method, name in BASELINES.items():
        predictions[name] = METHODS[method].make(Spec(classify=False)).fit(x, y).predict(x_test)
    errors = {name: float(abs(values - y_test).mean()) for name, values in predictions.items()}
    columns = {
        "actual": y_test,
        "exact": result.exact,
        "prediction": result.values,
        "stderr": result.stderr,
        "acceptance": result.acceptance,
    }
    if args.json:
        print_json(columns | {"mean_absolute_error": errors})
        return
    print_table(
        ["point", "actual", "exact", "prediction ± stderr", "acceptance"],
        (
            [row, f"{actual:.3f}", f"{exact:.3f}", f"{value:.3f} ± {stderr:.3f}", f"{kept:.2f}"]
            for row, actual, exact, value, stderr, kept in zip(
                range(SHOWN_ROWS), *columns.values(), strict=False
            )
        ),
    )
    print()
    print_table(
        [f"on all {TEST_ROWS} points", "mean absolute error"],
        ([name, f"{error:.3f}"] for name, error in errors.items()),
    )
