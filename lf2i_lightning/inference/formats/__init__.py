"""All that exists only to open the runs of earlier formats. None of it fits anything."""
