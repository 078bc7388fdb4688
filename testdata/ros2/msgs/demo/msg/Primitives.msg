# Narrow and wide fields alternate, so that every alignment occurs.
bool flag
float64 wide
byte octet
int64 large
int8 tiny
uint64 huge
uint8 small
int16 short_signed
float32 narrow
uint16 short_unsigned
int32 signed
string text
uint32 unsigned
