"""Flash attention (Dao et al., 2022): the scores exist a tile at a time, and never in memory."""
