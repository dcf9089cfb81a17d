"""Where a named model is: in a folder, on the hub, or behind an endpoint."""

import functools
from dataclasses import dataclass
from pathlib import Path

from mmrl.config.schema import Url, is_address
from mmrl.config.section import Section
from mmrl.config.validation import validate
from mmrl.endpoint import Endpoint, EndpointFailure, ServedModel
from mmrl.errors import UserError, brief
from mmrl.evaluation.overrides import Overrides
from mmrl.models.manifest import Manifest, model_location, read_manifest, require_model
from mmrl.runs.best import checkpoint_folder

# A baseline may be at another provider, who must not get the model's key.
KEY_VARIABLES = {"model": "MMRL_API_KEY", "baseline": "MMRL_BASELINE_KEY", "reasoner": "MMRL_REASONER_KEY"}
REQUESTS_AT_ONCE, REQUEST_SECONDS, TRIES = 16, 300.0, 8


class _Address(Section):
    url: Url


@dataclass(frozen=True)
class Whereabouts:
    name: str  # as messages and files call it
    location: str  # a folder or a hub id; of a served model, where its settings and its processor may be found
    served: ServedModel | None = None

    @functools.cached_property
    def saved_manifest(self) -> Manifest | None:
        return read_manifest(self.location)

    @property
    def manifest(self) -> Manifest:
        return self.saved_manifest or Manifest()


def locate(name: str, overrides: Overrides, role: str = "model", url: str | None = None) -> Whereabouts:
    """An address in the place of the name stands for the one model that is served there."""
    url, served_name = (overrides.url, overrides.served_name) if role == "model" else (url, None)
    if role == "model" and overrides.checkpoint:
        if url or is_address(name):
            raise UserError("--checkpoint has no effect with --url, where the server decides the weights")
        name = checkpoint_folder(Path(name), overrides.checkpoint)
    if not (url or is_address(name)):
        if served_name:
            raise UserError("--served-name goes with --url")
        require_model(name)
        return Whereabouts(name, model_location(name))
    if is_address(name) and (url or served_name):
        raise UserError(f"{role}: give its name with the endpoint under --url, or else the endpoint's address alone")
    address = validate(_Address, {"url": url or name}, role).url
    seconds, concurrency = overrides.request_seconds or REQUEST_SECONDS, overrides.batch_size or REQUESTS_AT_ONCE
    endpoint = Endpoint(address, KEY_VARIABLES[role], seconds, "--request-seconds", TRIES, concurrency)
    name = _only_model(endpoint, "--url" if role == "model" else f"--{role}-url") if is_address(name) else name
    return Whereabouts(name, model_location(name, weights=False), ServedModel(endpoint, served_name or name))


def refuse_idle_options(overrides: Overrides, *models: Whereabouts | None) -> None:
    served = [bool(model.served) for model in models if model]
    local_options = ("engine", "vllm_options", "device", "dtype")
    for option in local_options if all(served) else () if any(served) else ("request_seconds",):
        if getattr(overrides, option):
            raise UserError(f"--{option.replace('_', '-')} has no effect {'with' if all(served) else 'without'} --url")


def _only_model(endpoint: Endpoint, option: str) -> str:
    try:
        names = endpoint.model_names()
    except EndpointFailure as failure:
        raise UserError(f"{endpoint.url}: {failure}") from None
    if len(names) != 1:
        raise UserError(f"{endpoint.url} serves {brief(names, 300)}. Give one's name, and the address as {option}.")
    return names[0]
