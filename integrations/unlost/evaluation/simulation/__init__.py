"""The sharded-conversation experiment of Laban et al., run through the shipped consolidation strategies."""
