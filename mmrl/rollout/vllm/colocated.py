"""vLLM in the training process, asleep while it learns."""

import itertools
import logging
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from mmrl.config.plan import Plan
from mmrl.errors import RunError, UserError
from mmrl.models.policy import Policy
from mmrl.parallel.shards import local_shard
from mmrl.parallel.world import World
from mmrl.rollout.vllm.sampler import Reply, Request, VllmSampler
from mmrl.rollout.vllm.support import SHARE_OF_MEMORY
from mmrl.rollout.vllm.weights import Weights

ROOM_TO_LEARN = 40e9  # the bytes for gradients and activations that must remain, for vLLM to keep the base


class ColocatedSampler(VllmSampler):
    """With `keeps_base`, the weights under an adapter stay on the device while the engine sleeps."""

    def __init__(
        self,
        policy: Policy,
        weights: Weights,
        encoder: Policy | None,
        world: World,
        base: str,
        arguments: dict[str, Any],
        deadline: float,
        keeps_base: bool,
    ) -> None:
        super().__init__(policy.family, policy.device.type == "cpu", weights.dtype, encoder)
        os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"
        import vllm

        self._weights = weights
        self._keeps_base = keeps_base and bool(weights.lora_rank)
        self._deadline = deadline
        self._adapter: Any = None
        self._asleep = False
        self._numbers = itertools.count(1)
        try:
            self._llm = vllm.LLM(
                base,
                distributed_executor_backend="external_launcher" if world.size > 1 else "uni",
                weight_transfer_config={"backend": "inproc"},
                enable_sleep_mode=not self.on_cpu,
                use_tqdm_on_load=False,
                **arguments,
            )
        except (TypeError, ValueError) as error:
            raise UserError(f"vLLM could not start (see rollout.vllm.options): {error}") from None
        self._engine = self._llm.llm_engine
        self._llm.init_weight_transfer_engine({"init_info": {}})
        if weights.lora_rank:  # it would warn of each layer that an update of the tower leaves alone
            logging.getLogger("vllm.model_executor.model_loader.reload.layerwise").setLevel(logging.ERROR)

    def sleep(self) -> None:
        if self._asleep:
            return
        if self._keeps_base:
            core = self._engine.engine_core.engine_core
            while core.scheduler.has_requests() or core.batch_queue:  # finished ones leave a step or two later
                self._step()
            self._llm.sleep(0)
            self._llm.release_kv_cache_memory()
        else:
            self._llm.sleep(1 if self._weights.lora_rank else 2)  # 2 drops the weights, which the next sync replaces
        self._asleep = True

    def sync_weights(self) -> None:
        if self._asleep and not self._keeps_base:
            torch.cuda.empty_cache()
            self._llm.wake_up(["weights"])
        if self._weights.has_merged:
            self._llm.start_weight_update()
            self._llm.update_weights({"update_info": {"weights": self._weights.merged()}})
            self._llm.finish_weight_update()
        if self._weights.lora_rank:
            self._load_adapter(self._weights.write_adapter())
        if self._asleep:
            torch.cuda.empty_cache()
            self._llm.wake_up(["kv_cache"] if self._keeps_base else None)
            self._asleep = False
        if not self._llm.reset_prefix_cache():
            raise RunError("vLLM could not clear its prefix cache, which holds the old weights' keys")

    def generate(self, requests: Sequence[Request]) -> list[Reply]:
        from vllm.exceptions import VLLMClientError

        names = [str(next(self._numbers)) for _ in requests]
        finished: dict[str, Any] = {}
        try:
            for name, request in zip(names, requests, strict=True):
                # Earlier requests run while this one's pictures are being prepared.
                while not all(p.item.kwargs.done() for p in request.media) and self._engine.has_unfinished_requests():
                    finished |= self._step()
                self._engine.add_request(name, *_engine_input(request), lora_request=self._adapter)
        except (ValueError, VLLMClientError) as error:
            raise RunError(f"vLLM refused a request: {error}") from None
        deadline = time.monotonic() + self._deadline
        while self._engine.has_unfinished_requests():
            if done := self._step():
                finished |= done
                deadline = time.monotonic() + self._deadline
            elif time.monotonic() > deadline:
                raise RunError(f"vLLM finished no request within rollout.vllm.request_seconds ({self._deadline:g})")
        return [_reply(finished[name]) for name in names]

    def close(self) -> None:
        self._engine.engine_core.shutdown()
        del self._llm, self._engine

    def _step(self) -> dict[str, Any]:
        return {output.request_id: output for output in self._engine.step() if output.finished}

    def _load_adapter(self, folder: Path) -> None:
        from vllm.lora.request import LoRARequest

        previous = self._adapter
        self._adapter = LoRARequest(folder.name, next(self._numbers), str(folder))  # a reused name keeps the old one
        self._engine.add_lora(self._adapter)
        if previous:
            self._engine.remove_lora(previous.lora_int_id)
            self._weights.remove(Path(previous.lora_path))


def spare_memory(policy: Policy, plan: Plan, free: int, total: int) -> float:
    """The fraction of the device that vLLM may have."""
    spare, needed = SHARE_OF_MEMORY * (free - _optimizer_bytes(policy, plan)), _engine_bytes(policy)
    if spare < needed:
        raise UserError(
            f"vLLM needs more than {needed / 1e9:.1f} GB, but the learner leaves it {max(spare, 0) / 1e9:.1f}. "
            "Use model.lora, parallel: fsdp on more GPUs, or rollout.vllm.server on a GPU of its own."
        )
    return spare / total


def has_room_for_base(policy: Policy, plan: Plan, free: int) -> bool:
    return free - _optimizer_bytes(policy, plan) - _engine_bytes(policy) >= ROOM_TO_LEARN


def _optimizer_bytes(policy: Policy, plan: Plan) -> int:
    """What the learner has yet to take for good: AdamW's two moments, and KL's reference model."""
    to_come = 0
    for stage in plan.stages:
        policy.set_train_vision(stage.model.train_vision)
        trained = sum(local_shard(weight).nbytes for weight in policy.trainable().values())
        to_come = max(to_come, trained * (3 if stage.train.objective.needs_reference else 2))
    return to_come


def _engine_bytes(policy: Policy) -> int:
    return sum(weight.numel() for weight in policy.model.parameters()) * policy.dtype.itemsize


def _engine_input(request: Request) -> tuple[Any, Any]:
    from vllm import SamplingParams
    from vllm.inputs import mm_input, tokens_input
    from vllm.multimodal.inputs import MultiModalKwargsItems, PlaceholderRange
    from vllm.sampling_params import RequestOutputKind

    parameters = SamplingParams(**request.parameters, output_kind=RequestOutputKind.FINAL_ONLY)
    if not request.media:
        return tokens_input(request.ids), parameters
    kwargs = MultiModalKwargsItems(request.by_modality(lambda placed: placed.item.kwargs.result()))
    ranges = request.by_modality(
        lambda p: PlaceholderRange(p.offset, len(p.takes_features), torch.tensor(p.takes_features))
    )
    return mm_input(request.ids, kwargs, request.by_modality(lambda placed: placed.item.digest), ranges), parameters


def _reply(output: Any) -> Reply:
    responses = []
    for choice in sorted(output.outputs, key=lambda choice: choice.index):
        logprobs = [step[id_].logprob for id_, step in zip(choice.token_ids, choice.logprobs, strict=True)]
        responses.append((list(choice.token_ids), logprobs))
    return Reply(list(output.prompt_token_ids), responses)
