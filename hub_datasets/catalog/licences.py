"""Licence identifiers: those that the Hub accepts in a card, and those that permit redistribution."""

import re
from difflib import get_close_matches

from hub_datasets.errors import InvalidInputError

# The Hub's list is closed: https://huggingface.co/docs/hub/repositories-licenses. This is the list of May 2026.
_OPEN_HUB_LICENCES = """
    afl-3.0 agpl-3.0 apache-2.0 artistic-2.0 bsd bsd-2-clause bsd-3-clause bsd-3-clause-clear bsl-1.0 c-uda cc0-1.0
    cc-by-2.0 cc-by-2.5 cc-by-3.0 cc-by-4.0 cc-by-sa-3.0 cc-by-sa-4.0 cc-by-nc-2.0 cc-by-nc-3.0 cc-by-nc-4.0
    cc-by-nd-4.0 cc-by-nc-nd-3.0 cc-by-nc-nd-4.0 cc-by-nc-sa-2.0 cc-by-nc-sa-3.0 cc-by-nc-sa-4.0 cdla-permissive-1.0
    cdla-permissive-2.0 cdla-sharing-1.0 ecl-2.0 epl-1.0 epl-2.0 etalab-2.0 eupl-1.1 eupl-1.2 gfdl gpl gpl-2.0 gpl-3.0
    isc lgpl lgpl-2.1 lgpl-3.0 lgpl-lr lppl-1.3c mit mpl-2.0 ms-pl ncsa odbl odc-by ofl-1.1 openmdw-1.0 osl-3.0 pddl
    postgresql unlicense wtfpl zlib
"""
_OTHER_HUB_LICENCES = """
    apple-amlr apple-ascl bigcode-openrail-m bigscience-bloom-rail-1.0 bigscience-openrail-m cc creativeml-openrail-m
    deepfloyd-if-license fair-noncommercial-research-license gemma grok2-community h-research intel-research llama2
    llama3 llama3.1 llama3.2 llama3.3 llama4 openrail openrail++ other unknown
"""
HUB_LICENCES = frozenset((_OPEN_HUB_LICENCES + _OTHER_HUB_LICENCES).split())

# The URLs of open licences that the Hub does not list. A card declares them as `other`.
UNLISTED_LICENCE_URLS = {
    **{
        f"cc-{terms}-{version}": f"https://creativecommons.org/licenses/{terms}/{version}/"
        for terms in ("by", "by-sa", "by-nc", "by-nd", "by-nc-sa", "by-nc-nd")
        for version in ("1.0", "2.0", "2.5", "3.0", "4.0")
        if f"cc-{terms}-{version}" not in HUB_LICENCES
    },
    "agpl": "https://www.gnu.org/licenses/agpl.html",
    "agpl-1.0": "https://spdx.org/licenses/AGPL-1.0-only.html",
    "gpl-1.0": "https://spdx.org/licenses/GPL-1.0-only.html",
    "lgpl-2.0": "https://spdx.org/licenses/LGPL-2.0-only.html",
}
OPEN_LICENCES = frozenset([*_OPEN_HUB_LICENCES.split(), *UNLISTED_LICENCE_URLS])
VERSIONED_FAMILY_PATTERN = re.compile(r"(cc-by(-nc|-sa|-nd)*|[al]?gpl|cdla-(permissive|sharing))-\d\.\d")
_ALIASES = {"cc0": "cc0-1.0", "odbl-1.0": "odbl", "odc-by-1.0": "odc-by", "pddl-1.0": "pddl"}


def normalize_licence(text: str) -> str:
    """Return the identifier for a spelling such as "CC BY 4.0" or "GPLv3"."""
    identifier = re.sub(r"[\s_-]+", "-", text.strip().lower())
    identifier = re.sub(r"-?v(?=\d(\.\d)?$)", "-", identifier)
    if f"{identifier}.0" in OPEN_LICENCES:
        identifier += ".0"
    return _ALIASES.get(identifier, identifier)


def validate_licence(identifier: str, config_name: str) -> None:
    """Raise InvalidInputError unless `identifier` is empty, on the Hub's list, or a known open licence."""
    if identifier and identifier not in HUB_LICENCES | OPEN_LICENCES:
        suggestions = get_close_matches(identifier, sorted(OPEN_LICENCES)) or ["cc-by-4.0"]
        raise InvalidInputError(
            f"the licence of {config_name} must be a known identifier, such as {' or '.join(suggestions)}, "
            f"got {identifier!r}. Add the config with a valid --licence"
        )


def get_hub_licence(identifier: str) -> str:
    """Return the value that declares this licence in a card's `license` field."""
    if not identifier:
        return "unknown"
    return identifier if identifier in HUB_LICENCES else "other"
