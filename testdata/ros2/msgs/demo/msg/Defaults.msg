uint8 MODE_IDLE=0
uint8 MODE_BUSY = 1  # constants are not fields

uint8 mode 1
bool armed true
float32 limit 2.5
string label "bay #4"
int16[3] offsets [-1, 0, 1]
string[] tags ["a,b", 'c']
