"""Calibration of sensors from tumbles and from known poses."""
