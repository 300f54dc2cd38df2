! Stand-in: code, which lists the species.
