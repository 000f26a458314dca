import numpy as np
import pandas as pd
import torch

import gatewise


def test_fit_and_load_leave_the_callers_generators_alone(monkeypatch, tmp_path):
    reseeded, before = [], torch.get_rng_state()
    monkeypatch.setattr(torch.cuda, "manual_seed_all", reseeded.append)
    options = {"horizon": 2, "lookback": 4, "hidden": 4, "max_steps": 1, "backend": "eager"}
    model = gatewise.Forecaster(target="load", device="cpu", **options)
    model.fit(pd.DataFrame({"load": np.sin(np.arange(120) / 4)})).save(tmp_path / "m.safetensors")
    gatewise.load(tmp_path / "m.safetensors")
    assert not reseeded
    assert torch.equal(torch.get_rng_state(), before)
