/* The types that libfx shares with its callers. The installed fx.h has this text in it. */
#ifndef FX_CORE_BASE_PUBLIC_H
#define FX_CORE_BASE_PUBLIC_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define FX_VERSION "3.0.0"

typedef enum {
    FX_OK,
    FX_ERR_USAGE, /* The request itself makes no sense. */
    FX_ERR_DATA,  /* An input is missing, damaged or refused. */
    FX_ERR_IO,
    FX_ERR_NOMEM,
    FX_ERR_BASE /* A difference needs a model that is not at hand. */
} fx_status;

typedef struct {
    char message[2048]; /* The file, the place and the cause. */
    char hint[512];     /* What to do next; may be empty. */
} fx_error;

typedef struct {
    int32_t key;
    float value;
} fx_pair;

/* OpenFL's MetadataProto. No pipeline uses bool_list, so only its length is kept. */
typedef struct {
    const int32_t *ints;
    size_t int_count;
    const fx_pair *pairs; /* In ascending order of key, each key once. */
    size_t pair_count;
    size_t bool_count;
} fx_metadata;

#endif
