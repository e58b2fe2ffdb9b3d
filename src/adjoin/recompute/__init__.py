"""Recomputation: a *transient* tensor is not kept for the stages that read it late. Those read a *twin* instead.

    e = exp(s);  y = e @ v;  …;  dv = e.T @ dy      ->      e = exp(s);  y = e @ v;  …;  e' = exp(s');  dv = e'.T @ dy

Three policies say what is transient: `adjoin.checkpoint`, the histories of scans (`histories.py`), and vast tensors
(`vast.py`). The planner and the frameworks' backward passes both follow them, through `twins.py`.
"""
