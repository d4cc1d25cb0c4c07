const uint UNITS = 2;
