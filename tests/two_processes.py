"""Run under torchrun: however the groups are shared out, the summed gradient is the plain one."""

import sys
from pathlib import Path

from accelerate import Accelerator
from helpers import SHARED_FAMILIES
from reference import assert_same_gradients, make_groups, make_policy, our_gradients, plain_gradients

from mmrl.training.learner import Learner

accelerator = Accelerator(cpu=True)
assert accelerator.num_processes == 2
for name in SHARED_FAMILIES:
    policy, config = make_policy({"name": name, "train_vision": True}, train={"micro_batch_tokens": 100})
    groups = make_groups(policy, Path(sys.argv[1]) / str(accelerator.process_index))
    expected, learner = plain_gradients(policy, groups), Learner(policy, config, accelerator)
    for second_rank in ({1, 3}, {2}, set()):  # an even share; only the group without images; nothing
        own = [group for index, group in enumerate(groups) if (index in second_rank) == accelerator.process_index]
        assert_same_gradients(our_gradients(policy, learner, own), expected)
        print("equal", flush=True)
