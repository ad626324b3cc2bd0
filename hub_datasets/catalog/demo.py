"""Synthetic configs, which need no source files."""

from hub_datasets.catalog.config import Config

CONFIGS = (
    Config(
        name="demo",
        modality="series",
        task="detection",
        title="Synthetic demo plant",
        description="Three simulated pumping stations with coupled sensors and injected attacks. Needs no download.",
        licence="apache-2.0",
        redistributable=True,
        credit="Simulated by GTX from a fixed seed.",
        masks="The simulation marks the sensors that it falsified.",
        limits=("Synthetic: a score on it says nothing about a real plant.",),
        synthetic=True,
        reader="demo",
    ),
    Config(
        name="demo_shortcut",
        modality="image",
        task="classification",
        title="Synthetic shapes with a shortcut",
        description="Triangles and squares from three cameras, whose corner stamp predicts the label in 98%, 90% and "
        "10% of their images. Needs no download.",
        licence="apache-2.0",
        redistributable=True,
        credit="Simulated by GTX from a fixed seed.",
        masks="The simulation marks the shape.",
        limits=("Synthetic: a score on it says nothing about real photographs.",),
        synthetic=True,
        reader="demo_shortcut",
    ),
    Config(
        name="demo_grids",
        modality="grid",
        task="regression",
        title="Synthetic grids with known importances",
        description="Three channels cause the target, one is unused, and one is an effect of it that differs among "
        "four regions. Needs no download.",
        licence="apache-2.0",
        redistributable=True,
        credit="Simulated by GTX from a fixed seed.",
        limits=("Synthetic: a score on it says nothing about real land.",),
        synthetic=True,
        reader="demo_grids",
    ),
)
