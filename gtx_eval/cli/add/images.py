"""`gtx add images`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from gtx_eval.cli.add.options import Credit, DryRun, Licence, Name, Out, make_column_option, make_specification_option
from gtx_eval.cli.add.summary import print_private_summary, print_specification
lazy from conversion.add.images import add_images

app = typer.Typer()


@app.command("images")
def add_images_command(
    name: Name,
    source: Annotated[Path, typer.Option(help="A directory of images, or a zip or tar archive of one.")],
    masks: Annotated[
        Path | None,
        typer.Option(help="The directory of mask images. Default: one in --source, such as masks/ or ground_truth/."),
    ] = None,
    annotations: Annotated[
        list[Path] | None,
        typer.Option(
            help="A COCO, YOLO, Pascal VOC or LabelMe file, or a directory of them. Default: those in --source."
        ),
    ] = None,
    labels: Annotated[
        Path | None,
        typer.Option(help="A table with each image's file name and label. Default: labels.csv in --source."),
    ] = None,
    out: Out = Path("gtx"),
    licence: Licence = "",
    credit: Credit = "",
    dry_run: DryRun = False,
    image: Annotated[
        str | None,
        make_column_option("The column of --labels that has the images' file names. Default: image, or file_name."),
    ] = None,
    label: Annotated[
        str | None,
        make_column_option(
            "The source of class labels: a column of --labels, a key of COCO's image records, or 'folder' for the "
            "directory name."
        ),
    ] = None,
    domain: Annotated[
        str | None,
        make_column_option(
            "The source of each image's camera or site: a column of --labels, a key of COCO's image records, or "
            "'folder'."
        ),
    ] = None,
    group: Annotated[
        str | None,
        make_column_option(
            "The source of groups of dependent images, which stay in one split: a column of --labels, a key of "
            "COCO's image records, or 'folder'."
        ),
    ] = None,
    split: Annotated[
        str | None,
        make_column_option(
            "The source of your own splits: a column of --labels, 'folder' (train/), 'lists' (train.txt) or "
            "'annotations' (COCO file names). 'none' ignores them."
        ),
    ] = None,
    task: Annotated[
        Literal["detection", "classification"] | None,
        make_specification_option(
            "Anomaly detection or classification. Default: detection if a class is normal or there are no classes."
        ),
    ] = None,
    normal: Annotated[
        str | None,
        make_specification_option("The label of images without a defect. Default: good, normal, ok or negative."),
    ] = None,
    annotation_format: Annotated[
        Literal["masks", "coco", "yolo", "voc", "labelme"] | None,
        make_specification_option("The annotation format to read, if --source has several."),
    ] = None,
    box_origin: Annotated[
        Literal[0, 1] | None, make_specification_option("The coordinate of the first pixel in Pascal VOC boxes.")
    ] = None,
    mask_value: Annotated[
        list[str] | None,
        make_specification_option(
            "Count only this mask value or colour as ground truth, optionally with its class: 255, 2=cat or "
            "red=dog. Repeatable."
        ),
    ] = None,
    mask_polarity: Annotated[
        Literal["white-on-black", "black-on-white"] | None,
        make_specification_option("Whether masks are white regions on a black background, or the reverse."),
    ] = None,
    ignore_value: Annotated[
        str | None, make_specification_option("The mask value of unlabelled pixels, such as 255, or 'none'.")
    ] = None,
    maskless_normal: Annotated[
        bool,
        make_specification_option("Treat an image that has neither a mask nor a label as normal.", "--maskless-normal"),
    ] = False,
    pixel_range: Annotated[
        tuple[float, float] | None,
        make_specification_option(
            "The pixel values that are scaled to black and white, in images of more than 8 bits. Default: the "
            "minimum and maximum."
        ),
    ] = None,
    encoding: Annotated[str, make_specification_option("The text encoding of --labels, such as cp1252.")] = "utf-8",
) -> None:
    """Add images with mask files, or with COCO, YOLO, Pascal VOC or LabelMe annotations."""
    result = add_images(
        name,
        source,
        labels,
        masks,
        annotations=annotations or (),
        annotation_format=annotation_format,
        box_origin=box_origin,
        image=image,
        label=label,
        domain=domain,
        group=group,
        split=split,
        task=task,
        normal=normal,
        mask_values=dict(map(_parse_mask_value, mask_value or ())),
        mask_polarity=mask_polarity,
        ignore_value=_parse_ignore_value(ignore_value),
        maskless_normal=maskless_normal,
        pixel_range=pixel_range,
        encoding=encoding,
        licence=licence,
        credit=credit,
        out=out,
        progress=True,
        dry_run=dry_run,
        on_specification=print_specification,
    )
    print_private_summary(result, out)


def _parse_mask_value(text: str) -> tuple[int | str, str]:
    value, _, class_name = text.partition("=")
    return value, class_name.strip()


def _parse_ignore_value(text: str | None) -> int | Literal["none"] | None:
    if text is None:
        return None
    if text == "none":
        return "none"
    if not text.isdecimal():
        raise typer.BadParameter(f"expected an integer or 'none', got {text!r}", param_hint="--ignore-value")
    return int(text)
