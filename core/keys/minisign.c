/* Reads and writes the lines of minisign's files. */
#include "core/keys/minisign.h"

#include <ctype.h>
#include <sodium.h>

#include "core/base/encoding.h"

static const char untrusted[] = "untrusted comment: ", trusted[] = "trusted comment: ";

/* The second line of either file. */
typedef struct {
    char algorithm[2];
    uint8_t id[FX_KEY_ID_SIZE];
    uint8_t body[FX_SIGNATURE_SIZE];
} record;

enum { KEY_RECORD_SIZE = offsetof(record, body) + FX_KEY_SIZE };

/* minisign shows an id as a little-endian number. Reversed, it reads the same in both programs. */
static void reverse_id(uint8_t to[FX_KEY_ID_SIZE], const uint8_t from[FX_KEY_ID_SIZE])
{
    for (size_t i = 0; i < FX_KEY_ID_SIZE; i++)
        to[i] = from[FX_KEY_ID_SIZE - 1 - i];
}

/* Without its ending, which may be that of Windows. */
static fx_span take_line(fx_cursor *rest)
{
    const uint8_t *end = rest->left ? memchr(rest->data, '\n', rest->left) : NULL;
    fx_span line = fx_take(rest, end ? (size_t)(end - rest->data) : rest->left);
    if (end)
        fx_take(rest, 1);
    if (line.size && line.data[line.size - 1] == '\r')
        line.size--;
    return line;
}

static bool decode(void *to, size_t size, fx_span line)
{
    /* libsodium 1.0.18 takes any byte outside ASCII for a slash. */
    for (size_t i = 0; i < line.size; i++)
        if (line.data[i] > 0x7f)
            return false;
    size_t length;
    return line.size &&
           sodium_base642bin(to, size, (const char *)line.data, line.size, NULL, &length, NULL,
                             sodium_base64_VARIANT_ORIGINAL) == 0 &&
           length == size;
}

static void put_encoded(fx_buf *text, const void *data, size_t size)
{
    char line[sodium_base64_ENCODED_LEN(sizeof(record), sodium_base64_VARIANT_ORIGINAL)];
    sodium_bin2base64(line, sizeof line, data, size, sodium_base64_VARIANT_ORIGINAL);
    fx_buf_printf(text, "%s\n", line);
}

static bool decode_key(record *r, fx_span line)
{
    return decode(r, KEY_RECORD_SIZE, line) && memcmp(r->algorithm, "Ed", 2) == 0;
}

bool fx_minisign_claims(fx_span text)
{
    return fx_span_starts_with(text, untrusted) || decode_key(&(record){0}, text);
}

fx_status fx_minisign_parse_key(uint8_t id[FX_KEY_ID_SIZE], uint8_t key[FX_KEY_SIZE], fx_span text,
                                fx_error *err)
{
    fx_cursor rest = fx_cursor_over(text);
    record r;
    if (fx_span_starts_with(text, untrusted))
        take_line(&rest);
    bool sound = decode_key(&r, take_line(&rest)) && !rest.left;
    if (sound) {
        reverse_id(id, r.id);
        memcpy(key, r.body, FX_KEY_SIZE);
    }
    sodium_memzero(&r, sizeof r); /* It may have been the start of a secret key. */
    return sound
               ? FX_OK
               : fx_fail_with_hint(err, FX_ERR_DATA,
                                   FX_HINT("'%s key generate -o FILE' with %s makes a signing key",
                                           fx_program(), fx_option("sign")),
                                   "it is one of minisign's files, but not a whole public key, "
                                   "and of its keys fx reads only the public ones");
}

void fx_minisign_format_key(fx_buf *text, const uint8_t id[FX_KEY_ID_SIZE],
                            const uint8_t key[FX_KEY_SIZE])
{
    record r = {.algorithm = {'E', 'd'}};
    reverse_id(r.id, id);
    memcpy(r.body, key, FX_KEY_SIZE);
    fx_buf_printf(text, "%sfx public key %s\n", untrusted, fx_key_id_label(id).text);
    put_encoded(text, &r, KEY_RECORD_SIZE);
}

static bool take_comment(fx_signature *signature, fx_span line)
{
    if (!fx_span_starts_with(line, trusted))
        return false;
    fx_span comment = {line.data + strlen(trusted), line.size - strlen(trusted)};
    if (comment.size > FX_MAX_SIGNED_COMMENT || memchr(comment.data, 0, comment.size))
        return false;
    memcpy(signature->comment, comment.data, comment.size);
    signature->comment[comment.size] = '\0';
    return true;
}

static fx_status take_signature(void *to, size_t size, fx_cursor *rest, int number, fx_error *err)
{
    fx_span line = take_line(rest);
    if (line.size && isblank(line.data[line.size - 1]))
        return fx_fail_with_hint(err, FX_ERR_DATA, "remove the blanks that were added to its lines",
                                 "line %d ends in a blank", number);
    return decode(to, size, line) ? FX_OK : fx_reject(err, "line %d is not a signature", number);
}

fx_status fx_minisign_parse_signature(fx_signature *signature, fx_span text, fx_error *err)
{
    fx_cursor rest = fx_cursor_over(text);
    record r;
    FX_TRY(fx_check_encoding(text, err));
    if (!fx_span_starts_with(take_line(&rest), untrusted))
        return fx_reject(err, "line 1 is not a comment");
    FX_TRY(take_signature(&r, sizeof r, &rest, 2, err));
    if (memcmp(r.algorithm, "Ed", 2) == 0)
        return fx_fail_with_hint(err, FX_ERR_DATA, "sign the file again, or check it with minisign",
                                 "line 2 is minisign's legacy kind of signature");
    if (memcmp(r.algorithm, "ED", 2) != 0)
        return fx_reject(err, "line 2 names an unknown algorithm");
    if (!take_comment(signature, take_line(&rest)))
        return fx_reject(err, "line 3 is not a trusted comment of at most %d bytes",
                         FX_MAX_SIGNED_COMMENT);
    FX_TRY(take_signature(signature->of_comment, FX_SIGNATURE_SIZE, &rest, 4, err));
    while (rest.left)
        if (take_line(&rest).size)
            return fx_reject(err, "there is text after line 4");
    reverse_id(signature->key_id, r.id);
    memcpy(signature->of_file, r.body, FX_SIGNATURE_SIZE);
    return FX_OK;
}

void fx_minisign_format_signature(fx_buf *text, const fx_signature *signature)
{
    record r = {.algorithm = {'E', 'D'}};
    reverse_id(r.id, signature->key_id);
    memcpy(r.body, signature->of_file, FX_SIGNATURE_SIZE);
    fx_buf_printf(text, "%ssignature from fx key %s\n", untrusted,
                  fx_key_id_label(signature->key_id).text);
    put_encoded(text, &r, sizeof r);
    fx_buf_printf(text, "%s%s\n", trusted, signature->comment);
    put_encoded(text, signature->of_comment, FX_SIGNATURE_SIZE);
}
