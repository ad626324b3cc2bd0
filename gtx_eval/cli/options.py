"""The options that several commands share."""

from typing import Annotated, Literal

import typer
from typer import Option

SIZE_PANEL = "Sizes (--preset sets the defaults)"

PresetOption = Annotated[
    Literal["quick", "paper"],
    Option(
        help="The defaults of the size options and of --method. quick takes minutes on a laptop. paper has the "
        "larger sizes of the paper that this command follows."
    ),
]
SeedOption = Annotated[
    int, Option(help="The random seed of training, sample selection, the attribution methods and the bootstrap.")
]
DeviceOption = Annotated[
    str, Option(help="The torch device: cpu, cuda, cuda:N or mps. auto selects a GPU if there is one.")
]
SchedulerOption = Annotated[
    str | None,
    Option(help="The address of a Dask scheduler, such as tcp://HOST:8786. The jobs then run on its cluster."),
]
IncludeRestrictedInputsOption = Annotated[
    bool,
    Option(
        "--include-restricted-inputs",
        help="Store and show example inputs even if the dataset's licence forbids redistribution, as SWaT's does.",
    ),
]
PerturbationsOption = Annotated[
    int | None,
    Option(
        help="For lime and shap: the maximum number of model calls for each feature group (a sensor, patch, word "
        "or node). They stop earlier once converged.",
        rich_help_panel=SIZE_PANEL,
    ),
]
TrainStepsOption = Annotated[
    int | None, Option(help="The number of optimizer steps that each model is trained for.", rich_help_panel=SIZE_PANEL)
]
WindowOption = Annotated[
    int | None, Option(help="For time series: the number of time steps in one model input.", rich_help_panel=SIZE_PANEL)
]
ImageSizeOption = Annotated[
    int | None, Option(help="For images: the side length in pixels of the model's input.", rich_help_panel=SIZE_PANEL)
]


DataOption = Annotated[
    str,
    typer.Option(
        "--data", help="The dataset directory that gtx convert or gtx add wrote, or a Hub dataset id such as ORG/gtx."
    ),
]


RevisionOption = Annotated[str | None, typer.Option(help="The tag, branch or commit of a dataset on the Hub.")]
