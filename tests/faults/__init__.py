"""The fault campaign's trials. tests/fault_campaign.py runs them."""
