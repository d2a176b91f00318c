import copy
import io

import numpy as np
import pytest
from numpy.testing import assert_allclose

from braket_evqkan import EVQKANClassifier, EVQKANRegressor, load
from braket_evqkan.errors import InputError

torch = pytest.importorskip("torch")
from braket_evqkan.torch import EVQKANLayer  # noqa: E402

UNIT = np.random.default_rng(0).uniform(0.05, 0.95, (200, 2))
X = np.column_stack([30 * UNIT[:, 0], np.exp(4 * UNIT[:, 1])])
Y = np.exp(4 * UNIT[:, 0] * UNIT[:, 1])
BETWEEN = (X[:3] + X[3:6]) / 2


def copied(settings, rows, y):
    return EVQKANLayer.from_model(settings.set_params(n_splines=5).untrained(rows, y))


LAYERS = {
    "new": lambda: (EVQKANLayer(2, 2, n_qubits=2, n_layers=2, n_splines=5), UNIT[:3]),
    "two networks": lambda: (EVQKANLayer(2, 3, n_qubits=2, n_splines=4), UNIT[:3]),
    "regressor": lambda: (copied(EVQKANRegressor(2), X, Y), BETWEEN),
    "classifier": lambda: (copied(EVQKANClassifier(2), X, Y > 2), BETWEEN),
    "classes": lambda: (EVQKANLayer(2, classes=3, n_splines=4), UNIT[:3]),
    "paper": lambda: (copied(EVQKANRegressor.paper(2, n_qubits=2), UNIT, UNIT[:, 0]), UNIT[:3]),
    "angles": lambda: (
        EVQKANLayer(angles=torch.nn.Linear(2, 8).double(), n_qubits=2, n_layers=2),
        UNIT[:3],
    ),
}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("make", LAYERS.values(), ids=LAYERS)
def test_three_orders_of_derivatives_in_inputs_and_parameters(make):
    layer, rows = make()
    named = {k: p.detach() + 0.1 * torch.randn_like(p) for k, p in layer.named_parameters()}

    def call(x, *params):
        given = dict(zip(named, params, strict=True))
        return torch.func.functional_call(layer, given, x, {"with_acceptance": True})

    inputs = [each.requires_grad_() for each in (torch.tensor(rows), *named.values())]
    assert torch.autograd.gradcheck(call, inputs)
    assert torch.autograd.gradgradcheck(call, inputs, eps=1e-5, atol=1e-4, fast_mode=True)

    def slopes(*inputs):
        # Squared, so that what is pulled back through the layer depends on the inputs too.
        total = sum(each.square().mean() for each in call(*inputs))
        return torch.autograd.grad(
            total, [each for each in inputs if each.numel()], create_graph=True
        )

    assert torch.autograd.gradgradcheck(slopes, inputs, eps=1e-4, atol=1e-4, fast_mode=True)


def test_a_fitted_model_goes_there_and_back():
    model = EVQKANRegressor(max_iter=5).fit(X, Y).calibrate(X, Y)
    layer, x = EVQKANLayer.from_model(model), torch.tensor(X, requires_grad=True)
    assert_allclose(layer(x).detach()[:, 0], model.predict(X))
    assert_allclose(layer.angles(x), model.angles(X))
    assert layer.to_model().fingerprint() == model.fingerprint()
    before = model.predict(X)
    layer(x).sum().backward()
    torch.optim.SGD(layer.parameters(), 1e-5).step()
    assert_allclose(layer.to_model().predict(X), layer(x).detach()[:, 0])
    assert model.model_.residuals
    assert (layer.to_model().model_.residuals, layer.to_model().history_) == ((), [])
    assert_allclose(model.predict(X), before)
    assert not np.allclose(layer.to_model().predict(X), before)


def test_a_classifier_gives_logits():
    model = EVQKANClassifier(max_iter=5).fit(X, np.array(list("abc"))[(3 * UNIT[:, 0]).astype(int)])
    layer = EVQKANLayer.from_model(model)
    assert_allclose(layer(torch.tensor(X)).softmax(1).detach(), model.predict_proba(X))
    assert (layer.to_model().predict(X) == model.predict(X)).all()


def train(network, loss, steps, rate):
    optimizer = torch.optim.Adam(network.parameters(), rate)
    for _ in range(steps):
        optimizer.zero_grad()
        (last := loss()).backward()
        optimizer.step()
    return last.item()


def test_it_trains_behind_other_layers_in_single_precision():
    network = torch.nn.Sequential(torch.nn.Linear(6, 2), torch.nn.Sigmoid(), EVQKANLayer(2))
    x = torch.randn(10, 20, 6)
    y = 0.8 * torch.sin(x[..., :1] - x[..., 1:2])
    assert train(network, lambda: (network(x) - y).abs().mean(), 300, 0.03) < 0.1 * y.abs().mean()
    assert (network(x).shape, network(x).dtype) == (y.shape, torch.float32)
    assert network(x[0, 0]).shape == (1,)
    assert network(x[0, :0]).shape == (0, 1)


def test_it_trains_on_forces_up_to_the_ends_of_its_range():
    layer = EVQKANLayer(1, input_range=(1, 3), output_range=(-2, 2))
    r = torch.linspace(1, 3, 50, dtype=torch.float64)[:, None].requires_grad_()

    def loss():
        (slope,) = torch.autograd.grad(layer(r).sum(), r, create_graph=True)
        return (slope - torch.cos(2 * r.detach())).square().mean()

    assert train(layer, loss, 200, 0.03) < 1e-3


def derivative(u, x, order):
    for _ in range(order):
        (u,) = torch.autograd.grad(u.sum(), x, create_graph=True)
    return u


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("order", [1, 2])
def test_a_loss_on_derivatives_has_the_gradient_of_the_closed_form(order, dtype):
    layer = EVQKANLayer(1, n_splines=4, input_range=(1, 3), output_range=(0, 10))
    layer.params.data += 0.5 * torch.randn_like(layer.params)
    x = torch.linspace(1, 3, 9, dtype=dtype)[:, None].requires_grad_()

    def closed_form(x):
        t = (x.double() - 1) / 2
        bernstein = torch.hstack([(1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t**2 * (1 - t), t**3])
        half = (bernstein @ layer.params.view(4, 16)).view(-1, 4, 4) / 2
        zero, one = half.cos().sum(2).square(), half.sin().sum(2).square()
        signs = torch.tensor([1, -1, 1, -1])
        return 5 + 5 * ((zero - one) * signs).sum(1) / (zero + one).sum(1)

    found, expected = (
        torch.autograd.grad(derivative(f(x).square(), x, order).square().mean(), layer.params)[0]
        for f in (layer, closed_form)
    )
    assert (found - expected).norm() < 1e-4 * expected.norm()


def test_it_solves_an_equation_of_second_order():
    layer = EVQKANLayer(1, input_range=(0, 2), output_range=(-2, 2))
    x = torch.linspace(0, 2, 30)[:, None].requires_grad_()

    def loss():
        u = layer(x)
        return (derivative(u, x, 2) + x.detach().sin()).square().mean() + u[[0, -1]].square().sum()

    train(layer, loss, 900, 0.03)
    assert_allclose(layer(x).detach(), (x.sin() - x / 2 * np.sin(2)).detach(), atol=0.01)


def test_a_loss_on_third_derivatives_fails_when_it_is_differentiated():
    x = torch.rand(3, 1, requires_grad=True)
    loss = derivative(EVQKANLayer(1)(x), x, 3).square().mean()
    with pytest.raises(InputError, match="no fourth derivatives"):
        loss.backward()


@pytest.mark.parametrize(("classes", "labels"), [(2, [0, 1]), (list("abc"), list("abc"))])
def test_a_new_classifier_is_confident_and_gives_labels_from_shots(classes, labels, tmp_path):
    layer, x = EVQKANLayer(2, classes=classes), torch.tensor(UNIT)
    y = (len(labels) * x[:, 0]).long()
    train(layer, lambda: torch.nn.functional.cross_entropy(layer(x), y), 150, 0.03)
    layer.to_model().save(tmp_path / "model.json")
    model, chances = load(tmp_path / "model.json"), layer(x).softmax(1).detach().numpy()
    assert_allclose(model.predict_proba(UNIT), chances)
    assert np.median(chances.max(axis=1)) > 0.95
    result = model.run(UNIT[:20], "exact", 4000, seed=0)
    assert np.mean(result.labels == np.array(labels)[y[:20]]) >= 0.9
    assert np.abs(result.probabilities - chances[:20]).mean() < 0.02


def test_your_own_angles_can_classify():
    layer, x = EVQKANLayer(angles=torch.nn.Linear(2, 16), classes=3), torch.rand(5, 2)
    chances = layer.to_model().predict_proba(layer.angles(x))
    assert_allclose(chances, layer(x).softmax(1).detach(), rtol=1e-4)


@pytest.mark.parametrize("whole_step", [False, True])
def test_a_compiled_network_has_the_same_gradients(whole_step):
    front, layer, x = torch.nn.Linear(3, 2), EVQKANLayer(2), torch.randn(5, 3)

    def network(x):
        return layer(front(x).sigmoid()).tanh()

    def step(network):
        return torch.autograd.grad(network(x).square().sum(), [front.weight, layer.params])

    if whole_step:
        found = torch.compile(step, backend="aot_eager")(network)
    else:
        found = step(torch.compile(network, backend="aot_eager"))
    torch.testing.assert_close(found, step(network))


def test_your_own_angles_run_from_shots():
    encoder = torch.nn.Sequential(torch.nn.Linear(2, 16), torch.nn.Unflatten(1, (4, 4)))
    layer, x = EVQKANLayer(angles=encoder, output_range=(0, 10)), torch.rand(5, 2)
    assert sum(each.numel() for each in layer.parameters()) == 48
    result = layer.to_model().run(layer.angles(x), "local", 2000, seed=0)
    assert_allclose(result.exact, layer(x).detach()[:, 0], rtol=1e-6)
    assert (np.abs(result.values - result.exact) < 4 * result.stderr).all()


def test_state_dict_and_copies_keep_the_scaling():
    layer, x, file = copied(EVQKANRegressor(3), X, Y), torch.tensor(X), io.BytesIO()
    torch.save(layer.state_dict(), file)
    fresh = EVQKANLayer(2, n_splines=5)
    fresh.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    assert torch.equal(fresh(x), layer(x))
    assert torch.equal(copy.deepcopy(layer)(x), layer(x))


def test_an_input_beyond_the_range_is_held_with_a_warning():
    layer, x = EVQKANLayer(1), torch.tensor([[1.0], [7.0]], requires_grad=True)
    with pytest.warns(UserWarning, match="beyond the range"):
        outputs = layer(x)
    outputs.sum().backward()
    assert outputs[0] == outputs[1]
    assert x.grad[1] == 0
    assert layer(torch.tensor([[0.5], [np.nan]])).isnan().tolist() == [[False], [True]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: EVQKANLayer(), "either n_features or angles"),
        (lambda: EVQKANLayer(2)(torch.zeros(4, 3)), r"takes 2 features .* shape \(4, 3\)"),
        (lambda: EVQKANLayer(angles=abs)(torch.zeros(4, 3, 3)), "takes 16 angles"),
        (lambda: EVQKANLayer(2, input_range=(0, [1, 2, 3])), "input_range must be"),
        (lambda: EVQKANLayer(2, classes=1), "classes must be a whole number from 2"),
        (lambda: EVQKANLayer(2, classes=["b", "a"]), "different labels in sorted order"),
        (lambda: EVQKANLayer(2, classes=[]), "two or more"),
        (lambda: EVQKANLayer(2, 4, classes=3), "Leave out n_outputs"),
    ],
)
def test_misuse_is_explained(call, message):
    with pytest.raises(InputError, match=message):
        call()


@pytest.mark.parametrize("settings", [{}, {"n_qubits": 2}, {"n_layers": 2}, {"n_outputs": 2}])
def test_a_loss_on_squared_slopes_moves_a_new_layer(settings):
    torch.manual_seed(0)
    layer, x = EVQKANLayer(2, **settings), torch.tensor(UNIT, requires_grad=True)
    optimiser, losses = torch.optim.LBFGS(layer.parameters(), line_search_fn="strong_wolfe"), []

    def eikonal():
        optimiser.zero_grad()
        (slopes,) = torch.autograd.grad(layer(x)[:, 0].sum(), x, create_graph=True)
        (loss := ((slopes**2).sum(dim=1) - 0.25).square().mean()).backward()
        losses.append(loss.item())
        return loss

    optimiser.step(eikonal)
    assert min(losses) < 0.25**2 / 10
