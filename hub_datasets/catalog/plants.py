"""Three industrial control testbeds, with the sensors and actuators that each attack targeted."""

from dataclasses import replace

from hub_datasets.catalog.checksums import make_download
from hub_datasets.catalog.config import Config

_HAI_URL = "https://media.githubusercontent.com/media/icsdataset/hai/2a814cebc9a66b06c9e5cd545e2d72e65d383737/hai-22.04"
_HAI_FILE_NAMES = (*(f"train{index}.csv" for index in range(1, 7)), *(f"test{index}.csv" for index in range(1, 5)))
_ITRUST_REQUEST_URL = "https://www.sutd.edu.sg/itrust/request-for-datasets/"
_ITRUST_LABS_URL = "https://itrust.sutd.edu.sg/itrust-labs-home"
_ITRUST_CREDIT = "iTrust, Centre for Research in Cyber Security, Singapore University of Technology and Design."
_TARGET_LIMIT = (
    "A target is the point that was attacked. It need not be the column that moves most: many attacks freeze or "
    "replay a reading."
)
_ITRUST_LIMITS = (
    _TARGET_LIMIT,
    "The reader was tested on synthetic replicas of the publisher's files, not on the files themselves.",
)

_HAI = Config(
    name="hai",
    modality="series",
    task="detection",
    title="HAI 22.04",
    description="86 signals a second from a testbed of a boiler, a turbine and a water plant, under 58 attacks.",
    licence="cc-by-sa-4.0",
    redistributable=True,
    credit="Shin, Lee, Yun and Kim, The Affiliated Institute of ETRI.",
    homepage="https://github.com/icsdataset/hai",
    masks="The sensors and actuators that each attack targeted. A language model transcribed them from the publisher's "
    "manual (v4.0), and their times from its summaries. Labels are the `Attack` column's.",
    limits=(
        "The manual contradicts itself on the points of A301 to A306, and names a point for A209 that has no column.",
        _TARGET_LIMIT,
        "The reader was tested on the publisher's train1, test1 and test2, and on synthetic replicas of the rest.",
    ),
    links={"Technical manual, with every signal": "https://github.com/icsdataset/hai"},
    reader="plants",
    sources=tuple(make_download(_HAI_URL, name) for name in _HAI_FILE_NAMES),
    access="Get the directory hai-22.04 (train1.csv to train6.csv and test1.csv to test4.csv) from the publisher's "
    "mirror at https://www.kaggle.com/datasets/icsdataset/hai-security-dataset because the GitHub repository serves "
    "these files through Git LFS, whose bandwidth quota is often exhausted.",
    expected={"rows": 1_365_602, "positives": 12_030, "marked": 23_632, "unannotated": 0},
)

_SWAT = Config(
    name="swat",
    modality="series",
    task="detection",
    title="SWaT, December 2015",
    description="51 signals a second from a six-stage water treatment testbed, under 36 physical attacks.",
    licence="other",
    credit=_ITRUST_CREDIT,
    homepage=_ITRUST_REQUEST_URL,
    masks="The sensors and actuators that each attack targeted, joined on time. A language model transcribed them from "
    "iTrust's list of attacks. Labels are the `Normal/Attack` column's.",
    limits=(
        "iTrust gives the data on request, and it may not be redistributed.",
        "Attack 4 targets a valve that has no column, and event U1 is labelled but not listed: neither has a mask.",
        "The list ends attack 41 fifteen seconds before its labels do; the mask follows the labels.",
        "Attack 28 holds 62.6% of the positive rows, so it dominates any score that weighs rows equally.",
        *_ITRUST_LIMITS,
    ),
    links={"The testbed and its technical details": f"{_ITRUST_LABS_URL}/itrust-labs_swat/"},
    reader="plants",
    access=f"Request 'SWaT.A1 & A2_Dec 2015' at {_ITRUST_REQUEST_URL} and take SWaT_Dataset_Normal_v0.xlsx (or _v1) "
    "and SWaT_Dataset_Attack_v0.xlsx from its directory Physical, or CSV exports with the same names.",
    expected={"rows": 946_719, "positives": 54_621, "marked": 64_836, "unannotated": 1_111},
)

_WADI = Config(
    name="wadi",
    modality="series",
    task="detection",
    title="WADI A1, October 2017",
    description="127 signals a second from a water distribution testbed, under 15 attacks.",
    licence="other",
    credit=_ITRUST_CREDIT,
    homepage=_ITRUST_REQUEST_URL,
    masks="The sensors and actuators that each attack targeted. A language model transcribed them from iTrust's table "
    "of attacks and two public transcriptions of its attack sheet. The files have no labels, so a row is positive when "
    "an attack covers it.",
    limits=(
        "iTrust gives the data on request, and it may not be redistributed.",
        "Four columns are empty in every row. They keep their indices.",
        *_ITRUST_LIMITS,
    ),
    links={"The testbed and its technical details": f"{_ITRUST_LABS_URL}/itrust-labs_wadi/"},
    reader="plants",
    access=f"Request 'WADI.A1_9 Oct 2017' at {_ITRUST_REQUEST_URL} and take WADI_14days.csv and WADI_attackdata.csv.",
    expected={"rows": 1_382_402, "positives": 9_985, "marked": 16_218, "unannotated": 0},
)

_WADI_A2 = replace(
    _WADI,
    name="wadi_a2",
    title="WADI A2, November 2019",
    description="The second release of WADI's recording: part of the normal run is removed, and labels are added.",
    masks="The attack table of release A1, which a language model transcribed, joined on time. Labels are the "
    "label column's.",
    limits=(
        "The labels run three seconds behind the attack table, and put attack 13 twelve hours early. A labelled row "
        "outside the table's times has no mask.",
        *_WADI.limits,
    ),
    access=f"Request 'WADI.A2_19 Nov 2019' at {_ITRUST_REQUEST_URL} and take WADI_14days_new.csv and "
    "WADI_attackdataLABLE.csv.",
    expected={"rows": 957_372, "positives": 9_977},
)

CONFIGS = (_HAI, _SWAT, _WADI, _WADI_A2)
