collect_ignore = ["simulated.py", "without_float64.py"]  # importing them would register a device
