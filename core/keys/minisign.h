/* The text of minisign's public keys and signatures. fx-pbuf(5) gives both. */
#ifndef FX_CORE_KEYS_MINISIGN_H
#define FX_CORE_KEYS_MINISIGN_H

#include "core/base/buf.h"
#include "core/keys/id.h"

enum {
    FX_SIGNATURE_SIZE = 64,
    FX_MAX_SIGNED_COMMENT = 8192 /* minisign reads no more. */
};

typedef struct {
    uint8_t key_id[FX_KEY_ID_SIZE];
    uint8_t of_file[FX_SIGNATURE_SIZE];
    uint8_t of_comment[FX_SIGNATURE_SIZE]; /* Covers `of_file` too, which ties the two together. */
    char comment[FX_MAX_SIGNED_COMMENT + 1];
} fx_signature;

/* True if `text` is meant as one of minisign's files, or as the key's line from one. */
bool fx_minisign_claims(fx_span text);
fx_status fx_minisign_parse_key(uint8_t id[FX_KEY_ID_SIZE], uint8_t key[FX_KEY_SIZE], fx_span text,
                                fx_error *err);
void fx_minisign_format_key(fx_buf *text, const uint8_t id[FX_KEY_ID_SIZE],
                            const uint8_t key[FX_KEY_SIZE]);

/* Checks the form alone: nothing in the result is to be believed yet. */
fx_status fx_minisign_parse_signature(fx_signature *signature, fx_span text, fx_error *err);
void fx_minisign_format_signature(fx_buf *text, const fx_signature *signature);

#endif
