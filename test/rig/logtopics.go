package rig

// LogTopics is the Mosquitto settings that the mosquitto-log adapter needs.
const LogTopics = "log_dest topic\nlog_dest stderr\nlog_type error\nlog_type warning\nlog_type notice\nlog_type subscribe\nlog_type unsubscribe"
