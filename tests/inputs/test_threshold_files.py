"""Files of thresholds with no header, and printed ones."""

import pytest

from sufficio import InvalidInputError
from sufficio_export.thresholds import read_threshold


@pytest.mark.parametrize(
    "content",
    [
        "sep=;\ncat;0,25\ndog;0,75",
        "Tuned on the line,\n,\n# Exported: today\ncat,0.25\n\ndog,0.75",
        "0.25,,\n0.75,,",
        "{'dog': np.float32(0.75), 'cat': np.float32(0.25)}",
    ],
)
def test_saved_forms_give_the_same_thresholds(content, tmp_path):
    (tmp_path / "t.csv").write_text(content)
    assert read_threshold(tmp_path / "t.csv").for_labels(["cat", "dog"]) == (0.25, 0.75)


@pytest.mark.parametrize(
    "content", ['cat,0.25\n"dog,0.75', 'label,threshold,note\ncat,0.25,"5 inch\ndog,0.75,7"', '\ncat,"0.25\ndog,0.75']
)
def test_a_stray_quote_names_its_line(content, tmp_path):
    (tmp_path / "t.csv").write_text(content)
    with pytest.raises(InvalidInputError, match="line 2: a quote"):
        read_threshold(tmp_path / "t.csv")
