"""aeon's MiniRocket for `sensors.py`. For each file named on its input, it prints an accuracy.

aeon pins its dependencies, so this runs in an environment of its own.
"""

import sys

import numpy as np
from aeon.classification.convolution_based import MiniRocketClassifier

for line in sys.stdin:
    arrays = np.load(line.rstrip("\n"))
    model = MiniRocketClassifier(random_state=int(arrays["seed"]))
    model.fit(arrays["train"], arrays["train_labels"])
    print(model.score(arrays["test"], arrays["test_labels"]), flush=True)
