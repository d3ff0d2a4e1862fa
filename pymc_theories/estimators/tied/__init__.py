"""The joint evidence of many units that share some parameters."""
