/* What a sum hands on to the next round, as text: the levels and the bases of the pieces. */
#include <sodium.h>

#include "pipelines/rounds/masks/piece.h"

enum { VERSION = 1, LEVEL_BYTES = 2, BASE64 = sodium_base64_VARIANT_ORIGINAL };
/* In place of a piece's levels, this plus the number of its twin. No level has that sign bit. */
static const uint64_t twin_mark = 1U << 31;

static void hash_number(crypto_generichash_state *hash, uint64_t number)
{
    crypto_generichash_update(hash, (const uint8_t *)&number, sizeof number);
}

/* Covers all that a map follows from, but for what the last sum stored. */
static void digest_setting(const fx_map *map, uint8_t digest[static FX_MAP_DIGEST])
{
    crypto_generichash_state hash;
    crypto_generichash_init(&hash, NULL, 0, FX_MAP_DIGEST);
    hash_number(&hash, VERSION);
    crypto_generichash_update(&hash, map->terms.roster, FX_MAP_DIGEST);
    hash_number(&hash, map->terms.sites);
    hash_number(&hash, fx_double_bits(map->terms.bits));
    for (const fx_piece *piece = map->pieces; piece < map->pieces + map->piece_count; piece++) {
        const char *name = piece->tensor->name;
        crypto_generichash_update(&hash, (const uint8_t *)name, strlen(name) + 1);
        hash_number(&hash, piece->count);
        hash_number(&hash, FX_MIN(piece->kind, FX_PIECE_IDLE));
    }
    crypto_generichash_final(&hash, digest, FX_MAP_DIGEST);
}

fx_status fx_map_store(const fx_map *map, fx_buf *text, fx_error *err)
{
    const fx_piece *end = map->pieces + map->piece_count;
    uint8_t setting[FX_MAP_DIGEST];
    digest_setting(map, setting);
    fx_buf bytes = {0};
    fx_buf_append(&bytes, setting, sizeof setting);
    fx_buf_append(&bytes, map->origin, sizeof map->origin);
    for (const fx_piece *piece = map->pieces; piece < end; piece++) {
        if (piece->twin)
            fx_buf_number(&bytes, twin_mark + (size_t)(piece->twin - map->pieces),
                          (size_t)FX_GROUPS * LEVEL_BYTES);
        for (size_t i = 0; fx_piece_adapts(piece) && !piece->twin && i < FX_GROUPS; i++)
            fx_buf_number(&bytes, fx_float_bits(piece->groups[i].level) >> 16, LEVEL_BYTES);
    }
    for (const fx_piece *piece = map->pieces; piece < end; piece++)
        if (piece->kind == FX_PIECE_PROJECTED)
            fx_buf_append(&bytes, piece->basis, fx_basis_size(piece));

    size_t size = sodium_base64_encoded_len(bytes.size, BASE64);
    char *room = bytes.failed ? NULL : (char *)fx_buf_room(text, size);
    if (room)
        text->size += strlen(sodium_bin2base64(room, size, bytes.data, bytes.size, BASE64));
    fx_buf_release(&bytes);
    return room ? FX_OK : fx_out_of_memory(err);
}

static fx_status reject_map(const fx_map *map, fx_error *err)
{
    return fx_blame_damage(
        err, fx_reject(err, "the map for masked sums in '%s' is not valid", map->base->path));
}

static bool take_twin(const fx_map *map, uint64_t number, fx_piece *piece)
{
    if (number >= (size_t)(piece - map->pieces))
        return false;
    const fx_piece *twin = piece->twin = &map->pieces[number];
    return fx_piece_adapts(twin) && !twin->twin && twin->first_chunk == piece->first_chunk &&
           fx_tensor_same_shape(twin->tensor, piece->tensor);
}

/* Either both levels are zero, or neither. */
static bool take_levels(const fx_map *map, fx_cursor *in, fx_piece *piece)
{
    uint64_t both = fx_take_number(in, (size_t)FX_GROUPS * LEVEL_BYTES);
    if (both >= twin_mark)
        return take_twin(map, both - twin_mark, piece);
    size_t zeros = 0, sound = 0;
    for (fx_word_group *group = piece->groups; group < piece->groups + FX_GROUPS; group++) {
        group->level = fx_float_from_bits((uint32_t)both << 16);
        both >>= 16;
        zeros += group->level == 0;
        sound += group->level >= FX_LEAST_LEVEL && group->level <= FX_MOST_LEVEL;
    }
    return zeros == FX_GROUPS || sound == FX_GROUPS;
}

static fx_status take_map(fx_map *map, fx_cursor in, fx_error *err)
{
    fx_piece *end = map->pieces + map->piece_count;
    memcpy(map->origin, fx_take(&in, FX_MAP_DIGEST).data, FX_MAP_DIGEST);
    for (fx_piece *piece = map->pieces; piece < end; piece++)
        if (fx_piece_adapts(piece) && !take_levels(map, &in, piece))
            return reject_map(map, err);
    FX_TRY(fx_map_plan(map, err));
    for (fx_piece *piece = map->pieces; piece < end; piece++)
        if (piece->kind == FX_PIECE_PROJECTED)
            piece->basis = fx_take(&in, fx_basis_size(piece)).data;
    return fx_cursor_done(&in) ? FX_OK : reject_map(map, err);
}

fx_status fx_map_init(fx_map *map, const fx_model *base, const char *stored,
                      const fx_map_terms *terms, fx_error *err)
{
    FX_TRY(fx_map_lay_out(map, base, terms, err));
    digest_setting(map, map->digest);
    size_t length = stored ? strlen(stored) : 0, room = length / 4 * 3, size = 0;
    uint8_t *bytes = FX_NEW(&map->arena, uint8_t, room);
    if (!bytes)
        return fx_out_of_memory(err);
    if (stored && (sodium_base642bin(bytes, room, stored, length, NULL, &size, NULL, BASE64) != 0 ||
                   size < sizeof map->digest + sizeof map->origin))
        return reject_map(map, err);

    map->is_first = !stored || memcmp(bytes, map->digest, FX_MAP_DIGEST) != 0;
    if (map->is_first)
        return fx_map_plan(map, err);
    crypto_generichash(map->digest, FX_MAP_DIGEST, bytes, size, NULL, 0);
    return take_map(map, (fx_cursor){.data = bytes + FX_MAP_DIGEST, .left = size - FX_MAP_DIGEST},
                    err);
}
