/* Reads a roster, and refuses any under which the masks would not hide a site. */
#include "pipelines/rounds/masks/roster.h"

#include <ctype.h>
#include <stdlib.h>

#include "core/base/encoding.h"

#define ROSTER_HINT "list each site's public key once, as 'cat *.pub' does"

enum { KEY_LINE = sizeof FX_PUBLIC_PREFIX - 1 + 2 * FX_KEY_ID_SIZE + 1 + 43 };

typedef struct {
    fx_roster *roster;
    /* What one scalar makes of each key. X25519 has several spellings of a key, which agree here.
     */
    uint8_t images[FX_MAX_ROSTER][crypto_scalarmult_BYTES];
    size_t lines[FX_MAX_ROSTER], line;
} reading;

static fx_status add_site(reading *r, const fx_key *key, fx_error *err)
{
    static const uint8_t scalar[crypto_scalarmult_SCALARBYTES] = {8};
    size_t place = r->roster->count;
    if (place == FX_MAX_ROSTER)
        return fx_fail_with_hint(err, FX_ERR_DATA, "split the federation",
                                 "there are more than the limit of %d sites", FX_MAX_ROSTER);
    if (crypto_scalarmult(r->images[place], scalar, key->public_key) != 0)
        return fx_fail_with_hint(err, FX_ERR_DATA, "have that site make a new key pair",
                                 "the key %s is weak: anyone could compute its masks",
                                 fx_key_id_label(key->id).text);
    for (size_t i = 0; i < place; i++)
        if (memcmp(r->images[i], r->images[place], sizeof *r->images) == 0)
            return fx_fail_with_hint(err, FX_ERR_DATA, ROSTER_HINT,
                                     "the key %s repeats that of line %zu",
                                     fx_key_id_label(key->id).text, r->lines[i]);
    r->lines[place] = r->line;
    fx_roster_entry *site = &r->roster->sites[r->roster->count++];
    memcpy(site->key, key->public_key, sizeof site->key);
    memcpy(site->id, key->id, sizeof site->id);
    return FX_OK;
}

/* By its length, since files that lack a last line ending run together. */
static fx_status take_key(reading *r, fx_cursor *rest, fx_error *err)
{
    fx_span text = fx_take(rest, FX_MIN(rest->left, (size_t)KEY_LINE));
    FX_TRY(fx_check_encoding(text, err));
    if (fx_span_starts_with(text, FX_SECRET_PREFIX))
        return fx_fail_with_hint(
            err, FX_ERR_DATA, "list the .pub files; if others have seen this one, make a new key",
            "it has a secret key");
    if (!fx_span_starts_with(text, FX_PUBLIC_PREFIX))
        return fx_fail_with_hint(err, FX_ERR_DATA, ROSTER_HINT, "it is not a site's public key");
    fx_key *key = NULL;
    fx_status st = fx_key_parse(&key, text, err);
    if (st == FX_OK)
        st = add_site(r, key, err);
    else if (st == FX_ERR_DATA)
        fx_error_hint(err, "copy it again from the site's .pub file");
    fx_key_free(key);
    return st;
}

static fx_status take_keys(fx_roster *roster, fx_span text, fx_error *err)
{
    reading r = {roster, .line = 1};
    for (fx_cursor rest = fx_cursor_over(text); rest.left;) {
        /* Each of the files that were joined may have brought a mark. */
        fx_span unmarked = fx_without_bom((fx_span){rest.data, rest.left});
        if (unmarked.size < rest.left) {
            rest = fx_cursor_over(unmarked);
        } else if (rest.data[0] == '#') {
            while (rest.left && rest.data[0] != '\r' && rest.data[0] != '\n')
                fx_take(&rest, 1);
        } else if (isspace(rest.data[0])) {
            r.line += fx_take_number(&rest, 1) == '\n';
        } else {
            fx_status st = take_key(&r, &rest, err);
            FX_TRY(fx_wrap(err, st, "line %zu", r.line));
        }
    }
    return FX_OK;
}

static int by_key(const void *a, const void *b)
{
    return memcmp(a, b, FX_KEY_SIZE);
}

fx_status fx_roster_parse(fx_roster *roster, fx_span text, fx_error *err)
{
    *roster = (fx_roster){0};
    FX_TRY(fx_crypto_start(err));
    FX_TRY(fx_check_encoding(fx_without_bom(text), err));
    FX_TRY(take_keys(roster, text, err));
    if (roster->count < FX_MIN_ROSTER)
        return fx_fail_with_hint(err, FX_ERR_DATA,
                                 "of two sites, each could tell the other's update from the sum",
                                 "it has %zu site%s, and masks need at least %d", roster->count,
                                 fx_plural(roster->count), FX_MIN_ROSTER);

    uint8_t keys[FX_MAX_ROSTER][FX_KEY_SIZE];
    qsort(roster->sites, roster->count, sizeof *roster->sites, by_key);
    for (size_t i = 0; i < roster->count; i++)
        memcpy(keys[i], roster->sites[i].key, FX_KEY_SIZE);
    roster->digest = fx_mask_digest_of((fx_span){(uint8_t *)keys, roster->count * FX_KEY_SIZE});
    return FX_OK;
}

fx_status fx_roster_load(fx_roster *roster, const char *path, fx_error *err)
{
    fx_buf text = {0};
    fx_status st = fx_read_file(path, FX_MAX_ROSTER_FILE, &text, err);
    if (st == FX_OK)
        st = fx_roster_parse(roster, fx_buf_span(&text), err);
    if (st == FX_ERR_DATA && !err->hint[0])
        fx_error_hint(err, ROSTER_HINT);
    fx_buf_release(&text);
    return fx_wrap(err, st, "roster '%s'", path);
}

size_t fx_roster_place(const fx_roster *roster, const fx_key *key)
{
    size_t place = key->kind == FX_KEY_PRIVATE ? 0 : roster->count;
    while (place < roster->count && by_key(roster->sites[place].key, key->public_key) != 0)
        place++;
    return place;
}
