"""Principal components as circuits: VQSD (LaRose et al., 2019) and VQSE (Cerezo et al., 2020)."""
