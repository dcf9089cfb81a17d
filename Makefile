PYTHON ?= python3
BIN := .venv/bin
# The tests start many processes. Without cached bytecode, each one that imports vLLM takes ten seconds longer.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install quickstart test test-quick test-presets test-gpu test-vllm test-lmms-eval lint wheels

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

quickstart: install
	PATH="$(CURDIR)/$(BIN):$$PATH" mmrl train quickstart
	@echo "(To get the mmrl command in this shell: . $(BIN)/activate)"

test: install
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n auto --maxprocesses 4 --dist worksteal

test-quick: install
	OMP_NUM_THREADS=1 HF_HUB_OFFLINE=1 $(BIN)/python -m pytest -n auto --maxprocesses 4 --dist worksteal \
		--ignore tests/integration --ignore tests/gpu -m "not slow and not real_model"

test-presets: install
	MMRL_EVERY_PRESET=1 OMP_NUM_THREADS=1 $(BIN)/python -m pytest tests/integration/test_every_preset.py

test-gpu: install
	$(BIN)/python -m pytest tests/gpu

# What `mmrl doctor` and the GPU tests and benchmark need beyond torch and the usual scientific packages.
WHEELS := accelerate annotated-types anyio chardet datasets dill filelock httpcore2 httpx2 huggingface_hub kernels multiprocess \
	num2words peft pillow_heif pydantic pydantic_core tokenizers tomlkit transformers trl truststore \
	typing_extensions typing-inspection xxhash
wheels: install
	rm -rf build wheels
	$(BIN)/python -m pip wheel --quiet --no-deps --wheel-dir wheels .
	$(BIN)/python -m pip download --quiet --no-deps --only-binary :all: $(if $(FOR_PYTHON),--python-version $(FOR_PYTHON)) \
		--dest wheels $$($(BIN)/python -m pip freeze | grep $(foreach name,$(WHEELS),-e '^$(name)=='))

# vLLM pins its own torch, so it gets its own environment. uv installs its 9 GB in about a minute.
.venv-vllm/installed: pyproject.toml | install
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python .venv-vllm
	$(BIN)/uv pip install --quiet --python .venv-vllm --editable ".[vllm]" --editable tests/vllm_plugin gymnasium hypothesis psutil pytest pytest-xdist
	touch $@

test-vllm: .venv-vllm/installed
	PATH="$$PATH:$(CURDIR)/$(BIN)" .venv-vllm/bin/python -m pytest tests/with_vllm $(ARGS)

# lmms-eval's dependencies go beside the project's, which they would otherwise change.
.venv-lmms-eval/installed: | install
	$(BIN)/python -m venv .venv-lmms-eval
	echo "import site; site.addsitedir('$(wildcard $(CURDIR)/.venv/lib/*/site-packages)')" > $$(echo .venv-lmms-eval/lib/*/site-packages)/project.pth
	.venv-lmms-eval/bin/python -m pip install --quiet lmms-eval==0.7.3 "filelock<3.21"
	.venv-lmms-eval/bin/python -m pip uninstall --quiet --yes chardet  # too old for mmrl, and hides the project's
	touch $@

test-lmms-eval: .venv-lmms-eval/installed
	.venv-lmms-eval/bin/python -m pytest tests/with_lmms_eval

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy
