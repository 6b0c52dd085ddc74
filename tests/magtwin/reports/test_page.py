from magtwin.reports.page import Page


def test_log_axes_get_plain_numbers():
    with Page("").figure("") as figure:
        axes = figure.add_subplot()
        axes.loglog([1, 100], [2, 3])
    labels = [it.get_text() for it in axes.get_xticklabels() + axes.get_yticklabels(which="both")]
    assert "100" in labels and not any("$" in label for label in labels)
