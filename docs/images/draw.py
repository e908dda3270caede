"""Draw marked-tree.png. Run with ``python docs/images/draw.py``."""

from pathlib import Path

from PIL import Image
from sklearn.datasets import load_breast_cancer
from sklearn.tree import DecisionTreeClassifier

from sklearn_treestab import StabilityCV
from sklearn_treestab.display import TreeStabilityDisplay

if __name__ == "__main__":
    data = load_breast_cancer(as_frame=True)
    tree = DecisionTreeClassifier(max_depth=3, random_state=0)
    evaluation = StabilityCV(tree).fit(data.data, data.target_names[data.target])
    path = Path(__file__).with_name("marked-tree.png")
    figure = TreeStabilityDisplay.from_estimator(evaluation).figure_
    figure.savefig(path, dpi=170, bbox_inches="tight")
    # A palette keeps the file small.
    Image.open(path).convert("RGB").quantize(128).save(path, optimize=True)
