"""graphpress beside other compressors, on the same models, samples and machine."""
