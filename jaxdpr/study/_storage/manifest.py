"""What a store holds, and whether a study may be added to it."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any, Self

import jax
import numpy as np

from jaxdpr.study._plan import provenance
from jaxdpr.study._plan.arguments import Study
from jaxdpr.study._plan.fingerprint import Facts, facts
from jaxdpr.study._plan.layout import storable

FORMAT = 1
ATTRIBUTE = "jaxdpr_store"
MOST_DIFFERENCES = 8


class StoreError(ValueError):
    """A store cannot be read, or cannot take this study. Its contents are left as they were."""


@dataclasses.dataclass(frozen=True)
class Manifest:
    """The root attributes of a store. They are written first, and the arrays follow them."""

    shared: Facts
    methods: dict[str, Facts]  # in the order of the dimension "method"; "" names a lone method
    variables: dict[str, dict[str, Any]]  # dims, shape, dtype, and the methods that record it
    extents: list[int]  # each number of paths that the store has grown to
    attrs: dict[str, str]

    @classmethod
    def of(cls, study: Study, platform: str) -> Self:
        layout, given = study.layout, study.settings
        methods = given["method"] if layout.names else {"": given["method"]}
        shared = facts(
            problem=given["problem"],
            steps=given["steps"],
            seed=study.seed,
            record=layout.record,
            keep="summaries" if layout.section else "paths",
            precision=jax.dtypes.canonicalize_dtype(float).name,
            dimensions=list(layout.coords(np.empty(0))),
            grid={axis.key: list(axis.values) for axis in layout.axes},
            labels={axis.key: axis.labels for axis in layout.axes},
            metrics=dict(sorted((given["metrics"] or {}).items())),
        )
        variables = {}
        for name, (dims, shape, dtype, absent) in layout.kept.items():
            if not isinstance(name, str) or set(name) & set("/\\") or name[:1] in ("", "."):
                raise StoreError(f"{name!r} cannot name a folder in a store; rename that metric")
            variables[name] = {
                "dims": list(dims),
                "shape": list(shape),
                "dtype": storable(dtype).name,
                "methods": [each for index, each in enumerate(methods) if index not in absent],
            }
        own = {
            name: facts(**{f"method[{name!r}]" if layout.names else "method": method})
            for name, method in methods.items()
        }
        return cls(shared, own, variables, [], provenance.attributes(given, platform))

    @classmethod
    def from_attrs(cls, attrs: Mapping[str, Any]) -> Self:
        fields = json.loads(attrs[ATTRIBUTE])
        if (found := fields.pop("format")) != FORMAT:
            raise StoreError(f"the store has format {found}, which needs a newer jaxdpr")
        return cls(**fields, attrs={k: v for k, v in attrs.items() if k != ATTRIBUTE})

    def to_attrs(self) -> dict[str, str]:
        fields = {"format": FORMAT} | vars(self)
        return fields.pop("attrs") | {ATTRIBUTE: json.dumps(fields)}  # type: ignore[operator]

    def differences(self, asked: Self) -> list[str]:
        pairs = [(self.shared, asked.shared)]
        pairs += [(self.methods[k], own) for k, own in asked.methods.items() if k in self.methods]
        found = [text for pair in pairs for text in _differences(*pair)]
        for name in [] if found else self.variables.keys() & asked.variables.keys():
            old, new = ([m.variables[name][k] for k in ("dims", "shape")] for m in (self, asked))
            types = asked.variables[name]["dtype"], self.variables[name]["dtype"]
            if old != new or not np.can_cast(*types):
                found.append(f"{name!r} is {types[0]} {new}, but {types[1]} {old} in the store")
        return found

    def joined(self, asked: Self) -> Self:
        """This manifest with the methods and variables that `asked` adds. Other changes raise."""
        if differences := self.differences(asked):
            raise StoreError(
                "the store holds a different study:\n  "
                + "\n  ".join(differences[:MOST_DIFFERENCES])
                + "\nRestore these, give a changed method a new name, or use another store."
            )
        variables = dict(self.variables)
        for name, new in asked.variables.items():
            old = variables.get(name, new)
            variables[name] = old | {
                "methods": list(dict.fromkeys(old["methods"] + new["methods"]))
            }
        methods = self.methods | asked.methods
        added = json.loads(asked.attrs["settings"])["method"]
        attrs = self.attrs | self._later_versions(asked)
        joined = dataclasses.replace(self, methods=methods, variables=variables, attrs=attrs)
        return joined._with_settings(method=self._settings["method"] | added)

    def grown(self, paths: int) -> Self:
        if paths <= max(self.extents, default=0):
            return self
        return dataclasses.replace(self, extents=[*self.extents, paths])._with_settings(paths=paths)

    def _later_versions(self, asked: Self) -> dict[str, str]:
        """The attribute that lists software versions, if `asked` resumes with new ones."""
        later = json.loads(self.attrs.get("later_versions", "[]"))
        versions = json.loads(asked.attrs["versions"])
        if versions in [json.loads(self.attrs["versions"]), *later]:
            return {}
        return {"later_versions": json.dumps([*later, versions])}

    @property
    def _settings(self) -> dict[str, Any]:
        return json.loads(self.attrs["settings"])

    def _with_settings(self, **changes: Any) -> Self:
        attrs = self.attrs | {"settings": json.dumps(self._settings | changes)}
        return dataclasses.replace(self, attrs=attrs)


def _differences(stored: Facts, asked: Facts) -> list[str]:
    """Describe the facts that changed or, if none did, those that only one side has.

    A fact that only one side has is usually the result of another's change, so it would be noise.
    One that is None counts as absent, so a store outlives the addition of an optional field.
    """
    one_sided = [name for name in asked.keys() ^ stored.keys() if (asked | stored)[name] != "None"]
    changed = [name for name in asked if name in stored and asked[name] != stored[name]]
    return [
        f"{name} has changed"
        if name.startswith("the code of")
        else f"{name} is {asked.get(name, 'absent')}, but {stored.get(name, 'absent')} in the store"
        for name in changed or sorted(one_sided)
    ]
