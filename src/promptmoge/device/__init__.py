"""`promptmoge convert`: models for phones, browsers and C++."""
