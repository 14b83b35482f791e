"""The position experiment of Liu et al., "Lost in the Middle" (TACL 2024)."""
