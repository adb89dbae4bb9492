/* The types that every caller of libfx meets. */
#ifndef FX_H
#define FX_H

#define FX_VERSION "1.0.0"

typedef enum {
    FX_OK,
    FX_ERR_USAGE, /* The request itself makes no sense. */
    FX_ERR_DATA,  /* An input is missing, damaged or refused. */
    FX_ERR_IO,
    FX_ERR_NOMEM
} fx_status;

/* Filled by any call that does not return FX_OK. */
typedef struct {
    char message[2048]; /* The file, the place and the cause. */
    char hint[512];     /* What to do next; may be empty. */
} fx_error;

#endif
