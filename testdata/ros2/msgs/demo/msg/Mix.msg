string<=8 a
int32[<=4] b
string<=5[3] c
std_msgs/Header[] d
float32 e
