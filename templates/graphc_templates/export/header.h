/* @mark@ */
#ifndef graphc_@name@_h
#define graphc_@name@_h

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* After any status but success, the results mean nothing. */
typedef enum {
@statuses@
} @name@_status;

@declarations@

/* What a status means, in a few words. */
const char *@name@_status_text(@name@_status status);

#ifdef __cplusplus
}
#endif

#endif
