"""What each kind of figure shows."""

CAPTIONS = {
    "uv": (
        "Unexplained variance (UV, 1 − R²) on the test rows. The dashed line is the full probe; the further "
        "a line lies above it, the more the removed features explain beyond the rest. Bands are 95% "
        "intervals of that distance."
    ),
    "gap": ("The same distances from the full probe, with the models side by side."),
    "shares": (
        "How the explained variance divides. Shapley shares add up to the full probe's R²; unique variance "
        "is lost when the set alone is removed."
    ),
    "units": ("How well the full probe predicts single units."),
    "scores": (
        "Scores on the test rows, with 95% intervals. Dashed lines are baselines: the training rows' "
        "commonest class, or their mean."
    ),
    "macro_f1": (
        "F1 averaged over the classes in the test rows, which gives rare classes the same say as common ones."
    ),
    "selectivity": (
        "The score minus that on a control task, where each type has a random value. Near 0, the probe may "
        "only be memorising types."
    ),
    "gain": ("What the layer adds to a probe that has only the given features."),
    "breakdown": ("The same probes, scored on parts of the test rows."),
    "retrieval": (
        "Each test trial's sentence is ranked by cosine among the distinct test sentences. Ties count "
        "against the probe."
    ),
    "similarity": ("Similarity of layers over all rows."),
    "difference": ("The first model's scores minus the second's, with paired 95% intervals."),
    "levels": ("The same probes, scored on each part of the test rows, with 95% intervals."),
    "contrast": (
        "The reference group's score minus that of all other test rows, averaged over the layers, with 95% "
        "intervals."
    ),
}
