"""The industrial control testbeds HAI, SWaT and WADI."""
