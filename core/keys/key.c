/* Makes, reads and writes keys. fx-pbuf(5) gives the file format. */
#include "core/keys/key.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <sodium.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/base/encoding.h"
#include "core/base/outfile.h"
#include "core/base/path.h"
#include "core/keys/minisign.h"

enum { MAX_KEY_FILE = 4096, ID_DIGITS = 2 * FX_KEY_ID_SIZE };

static const char white_space[] = " \t\r\n";

static const char *const line_prefixes[] = {
    [FX_KEY_SHARED] = FX_SECRET_PREFIX "xchacha20poly1305:",
    [FX_KEY_PRIVATE] = FX_SECRET_PREFIX "x25519:",
    [FX_KEY_PUBLIC] = FX_PUBLIC_PREFIX,
    [FX_KEY_SIGNING] = FX_SECRET_PREFIX "ed25519:",
};

const char *fx_key_kind_name(fx_key_kind kind)
{
    static const char *const names[] = {
        [FX_KEY_SHARED] = "a shared key for encryption",
        [FX_KEY_PRIVATE] = "a private key for encryption",
        [FX_KEY_PUBLIC] = "a public key for encryption",
        [FX_KEY_SIGNING] = "a secret signing key",
        [FX_KEY_SIGNER] = "a signer's public key",
    };
    return names[kind];
}

static bool is_secret(fx_key_kind kind)
{
    return kind != FX_KEY_PUBLIC && kind != FX_KEY_SIGNER;
}

fx_status fx_crypto_start(fx_error *err)
{
    return sodium_init() < 0 ? fx_fail(err, FX_ERR_IO, "libsodium could not start") : FX_OK;
}

static fx_status allocate(fx_key **key, fx_error *err)
{
    FX_TRY(fx_crypto_start(err));
    *key = sodium_malloc(sizeof **key);
    if (!*key)
        return fx_out_of_memory(err);
    **key = (fx_key){0};
    return FX_OK;
}

void fx_key_free(fx_key *key)
{
    sodium_free(key);
}

void fx_key_derive(uint8_t derived[FX_KEY_SIZE], const uint8_t secret[FX_KEY_SIZE],
                   const char *purpose)
{
    crypto_generichash(derived, FX_KEY_SIZE, (const uint8_t *)purpose, strlen(purpose), secret,
                       FX_KEY_SIZE);
}

/* Fills in what follows from the key itself. */
static void complete(fx_key *key)
{
    uint8_t digest[FX_KEY_SIZE];
    if (key->kind == FX_KEY_PRIVATE)
        crypto_scalarmult_base(key->public_key, key->secret);
    if (key->kind == FX_KEY_SIGNING) {
        uint8_t pair[crypto_sign_SECRETKEYBYTES];
        crypto_sign_seed_keypair(key->public_key, pair, key->secret);
        sodium_memzero(pair, sizeof pair);
    }
    fx_key_derive(digest, key->kind == FX_KEY_SHARED ? key->secret : key->public_key, "fx key id");
    memcpy(key->id, digest, sizeof key->id);
}

fx_status fx_key_generate(fx_key **key, fx_key_kind kind, fx_error *err)
{
    FX_TRY(allocate(key, err));
    (*key)->kind = kind;
    randombytes_buf((*key)->secret, FX_KEY_SIZE);
    complete(*key);
    return FX_OK;
}

static bool decode_hex(uint8_t *to, size_t size, fx_span text)
{
    size_t length;
    return sodium_hex2bin(to, size, (const char *)text.data, text.size, white_space, &length,
                          NULL) == 0 &&
           length == size;
}

static bool decode_base64(uint8_t to[FX_KEY_SIZE], fx_span text)
{
    static const int variants[] = {sodium_base64_VARIANT_ORIGINAL_NO_PADDING,
                                   sodium_base64_VARIANT_URLSAFE_NO_PADDING};
    if (text.size && text.data[text.size - 1] == '=')
        text.size--;
    for (size_t i = 0, length; i < FX_COUNT(variants); i++)
        if (sodium_base642bin(to, FX_KEY_SIZE, (const char *)text.data, text.size, white_space,
                              &length, NULL, variants[i]) == 0 &&
            length == FX_KEY_SIZE)
            return true;
    return false;
}

/* Drops a byte order mark, leading comment lines, and white space at both ends. */
static fx_span trim(fx_span text)
{
    fx_cursor rest = fx_cursor_over(fx_without_bom(text));
    for (bool comment = false; rest.left; fx_take(&rest, 1)) {
        comment = rest.data[0] == '#' || (comment && rest.data[0] != '\n');
        if (!comment && !isspace(rest.data[0]))
            break;
    }
    while (rest.left && isspace(rest.data[rest.left - 1]))
        rest.left--;
    return (fx_span){rest.data, rest.left};
}

/* PREFIX ID ":" BASE64. The id doubles as a checksum. */
static fx_status parse_line(fx_key *key, fx_span line, fx_error *err)
{
    fx_cursor rest = fx_cursor_over(line);
    uint8_t id[FX_KEY_ID_SIZE];
    fx_take(&rest, strlen(line_prefixes[key->kind]));
    bool sound = decode_hex(id, sizeof id, fx_take(&rest, ID_DIGITS)) &&
                 fx_take_number(&rest, 1) == ':' &&
                 decode_base64(key->kind == FX_KEY_PUBLIC ? key->public_key : key->secret,
                               fx_take(&rest, rest.left));
    complete(key);
    if (!sound || memcmp(id, key->id, sizeof id) != 0)
        return fx_fail_with_hint(err, FX_ERR_DATA,
                                 "copy it again, whole and alone: a file holds one key",
                                 "the key is damaged: it does not match its id");
    return FX_OK;
}

/* Raw bytes may look like white space themselves, so only a line ending after them is dropped. */
static bool decode_raw(uint8_t to[FX_KEY_SIZE], fx_span text)
{
    fx_cursor rest = fx_cursor_over(text);
    fx_span key = fx_take(&rest, FX_KEY_SIZE), end = fx_take(&rest, rest.left);
    if (rest.overrun || (end.size && !fx_span_equal(end, fx_span_of("\n")) &&
                         !fx_span_equal(end, fx_span_of("\r\n"))))
        return false;
    memcpy(to, key.data, FX_KEY_SIZE);
    return true;
}

fx_status fx_key_parse(fx_key **key, fx_span text, fx_error *err)
{
    FX_TRY(allocate(key, err));
    fx_span line = trim(text);
    for (size_t kind = 0; kind < FX_COUNT(line_prefixes); kind++) {
        if (fx_span_starts_with(line, line_prefixes[kind])) {
            (*key)->kind = (fx_key_kind)kind;
            return parse_line(*key, line, err);
        }
    }
    if (fx_minisign_claims(line)) {
        (*key)->kind = FX_KEY_SIGNER;
        return fx_minisign_parse_key((*key)->id, (*key)->public_key, line, err);
    }
    uint8_t *secret = (*key)->secret;
    (*key)->bare = true;
    if (!decode_hex(secret, FX_KEY_SIZE, line) && !decode_base64(secret, line) &&
        !decode_raw(secret, text)) {
        /* Only now, since raw bytes can start like any text. */
        FX_TRY(fx_check_encoding(fx_without_bom(text), err));
        return fx_fail_with_hint(
            err, FX_ERR_DATA,
            FX_HINT("give the file that '%s key generate -o FILE' wrote, or copy it again",
                    fx_program()),
            "it is not a key: expected an fx key, or 32 bytes as they are, in hex or in base64");
    }
    complete(*key);
    return FX_OK;
}

/* Not fx_read_file, whose buffer is ordinary memory. */
static fx_status read_key(fx_key **key, int fd, uint8_t *locked, fx_error *err)
{
    size_t size = 0;
    for (ssize_t got = 1; got != 0 && size < MAX_KEY_FILE;) {
        got = read(fd, locked + size, MAX_KEY_FILE - size);
        if (got < 0 && errno != EINTR)
            return fx_fail_errno(err, errno == EISDIR ? FX_ERR_DATA : FX_ERR_IO, "cannot read it");
        size += (size_t)FX_MAX(got, 0);
    }
    return fx_key_parse(key, (fx_span){locked, size}, err);
}

fx_status fx_key_load(fx_key **key, const char *path, const fx_context *ctx, fx_error *err)
{
    FX_TRY(fx_crypto_start(err));
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) {
        fx_status st = fx_fail_errno(err, FX_ERR_DATA, "cannot open the key file '%s'", path);
        fx_error_hint(
            err,
            "name the key with %s; for a new federation, '%s key generate -o FILE' makes a key",
            fx_option("key_file"), fx_program());
        if (fx_key_looks_secret(path))
            return fx_fail_with_hint(err, FX_ERR_DATA, "put the key in a file, or in FX_KEY",
                                     "a key was given where the name of a key file belongs");
        return st;
    }

    struct stat info;
    uint8_t *locked = sodium_malloc(MAX_KEY_FILE);
    fx_status st = locked ? read_key(key, fd, locked, err) : fx_out_of_memory(err);
    if (st == FX_OK && is_secret((*key)->kind) && fstat(fd, &info) == 0 && S_ISREG(info.st_mode) &&
        (info.st_mode & (S_IRGRP | S_IROTH)))
        fx_warn(ctx, "other users can read the key file '%s'; 'chmod 600' makes it private", path);
    sodium_free(locked);
    close(fd);
    return fx_wrap(err, st, "key file '%s'", path);
}

static void format_line(fx_label *line, const fx_key *key, fx_key_kind as)
{
    size_t used = (size_t)snprintf(line->text, sizeof line->text, "%s%.*s:", line_prefixes[as],
                                   ID_DIGITS, fx_key_id_label(key->id).text);
    sodium_bin2base64(line->text + used, sizeof line->text - used,
                      as == FX_KEY_PUBLIC ? key->public_key : key->secret, FX_KEY_SIZE,
                      sodium_base64_VARIANT_URLSAFE_NO_PADDING);
}

fx_label fx_key_public_line(const fx_key *key)
{
    fx_label line;
    format_line(&line, key, FX_KEY_PUBLIC);
    return line;
}

bool fx_key_is_public_line(const char *text)
{
    return fx_starts_with(text, line_prefixes[FX_KEY_PUBLIC]);
}

bool fx_key_looks_secret(const char *text)
{
    uint8_t key[FX_KEY_SIZE];
    /* Without its padding, base64 could be an ordinary path. */
    bool secret = fx_starts_with(text, FX_SECRET_PREFIX) ||
                  decode_hex(key, sizeof key, fx_span_of(text)) ||
                  (fx_ends_with(text, "=") && decode_base64(key, fx_span_of(text)));
    sodium_memzero(key, sizeof key);
    return secret;
}

static fx_status save_signer(const fx_key *key, const char *path, fx_outfile_options options,
                             fx_error *err)
{
    fx_buf text = {0};
    fx_minisign_format_key(&text, key->id, key->public_key);
    fx_status st = fx_buf_check(&text, err);
    if (st == FX_OK)
        st = fx_write_file(path, options, fx_buf_span(&text), err);
    fx_buf_release(&text);
    return st;
}

fx_status fx_key_save(const fx_key *key, fx_key_kind as, const char *path, fx_error *err)
{
    fx_outfile_options options = {.mode = is_secret(as) ? 0600 : 0644};
    if (as == FX_KEY_SIGNER)
        return save_signer(key, path, options, err);
    fx_label *line = sodium_malloc(sizeof *line);
    if (!line)
        return fx_out_of_memory(err);
    format_line(line, key, as);
    size_t size = strlen(line->text);
    line->text[size++] = '\n';

    fx_status st = fx_write_file(path, options, (fx_span){(uint8_t *)line->text, size}, err);
    sodium_free(line);
    return st;
}
