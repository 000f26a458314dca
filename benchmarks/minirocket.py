"""aeon's MiniRocket on arrays that `sensors.py` saved. It prints the accuracy.

aeon pins its dependencies, so this runs in an environment of its own.
"""

import sys

import numpy as np
from aeon.classification.convolution_based import MiniRocketClassifier

arrays, seed = np.load(sys.argv[1]), int(sys.argv[2])
model = MiniRocketClassifier(random_state=seed).fit(arrays["train"], arrays["train_labels"])
print(model.score(arrays["test"], arrays["test_labels"]))
