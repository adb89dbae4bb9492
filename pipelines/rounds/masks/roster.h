/* The sites of a masked round, by their public keys. */
#ifndef FX_PIPELINES_ROUNDS_MASKS_ROSTER_H
#define FX_PIPELINES_ROUNDS_MASKS_ROSTER_H

#include "pipelines/rounds/masks/header.h"

enum { FX_MAX_ROSTER_FILE = 1 << 16 };

typedef struct {
    uint8_t key[FX_KEY_SIZE], id[FX_KEY_ID_SIZE];
} fx_roster_entry;

typedef struct {
    size_t count;
    fx_roster_entry sites[FX_MAX_ROSTER]; /* By key, whatever their order in the file. */
    fx_mask_digest digest;
} fx_roster;

/* An error never quotes the text, which may be a secret key. */
fx_status fx_roster_parse(fx_roster *roster, fx_span text, fx_error *err);
fx_status fx_roster_load(fx_roster *roster, const char *path, fx_error *err);

/* The roster's count if the key is not the private key of one of its sites. */
size_t fx_roster_place(const fx_roster *roster, const fx_key *key);

#endif
