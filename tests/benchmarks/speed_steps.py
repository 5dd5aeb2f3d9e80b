"""One training step on each side, once everything is loaded and compiled."""

from timing import Call, Row

STEPS = 3000
EAGER = "PyTorch eager with `optim.SGD`"


def step(title, side, loop, baseline_title, target):
    ours = Call("steps.ours", side, STEPS, per=STEPS)
    baseline = Call("steps.baseline", loop, STEPS, per=STEPS)
    title = f"{title} step, 784-100-10, batch 1"
    return lambda options: [Row(title, ours, baseline, baseline_title, target)]


ROWS = {
    "step-reference": step("Reference", "reference", "torch_loop", EAGER, 2.5),
    "step-tensorflow": step("TensorFlow port", "tensorflow", "keras_fit", "Keras `fit`", 20),
    "step-torch": step("PyTorch port", "torch", "torch_loop", EAGER, 1),
}
