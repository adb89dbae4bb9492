/* Holds each upload's header to the base and to the first upload's, and then counts the sites. */
#include "pipelines/rounds/masks/roll.h"

#include "core/model/metadata.h"
#include "core/model/roles.h"
#include "core/model/view.h"

static fx_status check_base(const fx_mask_header *header, const char *path, const fx_model *base,
                            const fx_context *ctx, fx_error *err)
{
    fx_fingerprint own;
    FX_TRY(fx_model_fingerprint(base, &own, ctx, err));
    if (memcmp(&own, &header->base, sizeof own) == 0)
        return FX_OK;
    if (base->has_round && header->round <= base->round)
        return fx_fail_with_hint(
            err, FX_ERR_DATA, "wait for the site's next upload",
            "'%s' is stale: it is for round %d, and the base '%s' is at round %d already", path,
            header->round, base->path, base->round);
    return fx_fail_with_hint(
        err, FX_ERR_DATA, "give the model that the sites trained from, as they decoded it",
        "wrong base: '%s' is for round %d from the model %s, and '%s' is the model %s", path,
        header->round, fx_checksum_label(header->base.checksum).text, base->path,
        fx_checksum_label(own.checksum).text);
}

static fx_status draw_map(fx_roll *roll, const fx_model *base, fx_error *err)
{
    fx_map_terms terms = {.sites = (unsigned)roll->header.site_count, .bits = roll->header.bits};
    memcpy(terms.roster, roll->header.roster.bytes, sizeof terms.roster);
    FX_TRY(fx_view_new(&roll->base, base, err));
    FX_TRY(fx_model_index_names(roll->base, err));
    FX_TRY(fx_roles_settle(roll->base, roll->base, err));
    return fx_map_init(&roll->map, roll->base, fx_metadata_get(base, FX_METADATA_MAP), &terms, err);
}

static fx_status check_map(const fx_mask_header *header, const char *path, const fx_map *map,
                           fx_error *err)
{
    if (memcmp(header->map.bytes, map->digest, sizeof map->digest) == 0)
        return FX_OK;
    return fx_fail_with_hint(err, FX_ERR_DATA,
                             "the server and every site must take the last sum's proto as the "
                             "base, and not a copy in another format",
                             "'%s' was masked under another map than that of the base '%s'%s", path,
                             map->base->path, map->is_first ? ", which has none" : "");
}

static fx_status check_alike(const fx_mask_header *a, const char *a_path, const fx_mask_header *b,
                             const char *b_path, fx_error *err)
{
    static const char anew[] = "give all sites the same, and have them train for a new round";
    if (!fx_mask_digest_equal(a->roster, b->roster) || a->site_count != b->site_count)
        return fx_fail_with_hint(err, FX_ERR_DATA, anew,
                                 "'%s' is for another roster than '%s': one of %zu sites, and one "
                                 "of %zu",
                                 a_path, b_path, a->site_count, b->site_count);
    if (a->round != b->round)
        return fx_fail_with_hint(err, FX_ERR_DATA, "wait for the site's next upload",
                                 "'%s' is stale: it is for round %d, and '%s' is for round %d",
                                 a->round < b->round ? a_path : b_path, FX_MIN(a->round, b->round),
                                 a->round < b->round ? b_path : a_path, FX_MAX(a->round, b->round));
    if (a->bits != b->bits)
        return fx_fail_with_hint(err, FX_ERR_DATA, anew, "'%s' has bits=%g, and '%s' has bits=%g",
                                 a_path, a->bits, b_path, b->bits);
    if (!fx_mask_digest_equal(a->subject, b->subject))
        return fx_fail_with_hint(err, FX_ERR_DATA, "wait for the uploads of this run",
                                 "'%s' is for another run than '%s'", a_path, b_path);
    return FX_OK;
}

static fx_status check_complete(const fx_mask_header *header, const char *const *senders,
                                size_t count, fx_error *err)
{
    enum { MOST_NAMED = 10 };
    fx_line names = {""};
    for (size_t place = 0, named = 0; place < header->site_count; place++)
        if (!senders[place] && named++ <= MOST_NAMED)
            fx_line_add(&names, ", ", "%s",
                        named > MOST_NAMED ? "and more" : fx_key_id_label(header->ids[place]).text);
    if (count == header->site_count)
        return FX_OK;
    return fx_fail_with_hint(err, FX_ERR_DATA,
                             "the masks cancel only in the sum of all; wait, or have the others "
                             "train for a new round with a new roster",
                             "round %d has %zu of its %zu uploads, and none from the key%s %s",
                             header->round, count, header->site_count,
                             fx_plural(header->site_count - count), names.text);
}

fx_status fx_roll_call(fx_roll *roll, const fx_round_request *request, const fx_context *ctx,
                       fx_error *err)
{
    const fx_mask_header *header = &roll->header;
    const char *senders[FX_MAX_ROSTER] = {0}, *first = request->sites[0]->path;
    for (size_t i = 0; i < request->count; i++) {
        const char *path = request->sites[i]->path;
        fx_mask_header own;
        FX_TRY(fx_mask_header_read(&own, request->sites[i], err));
        FX_TRY(check_base(&own, path, request->base, ctx, err));
        if (i == 0) {
            roll->header = own;
            FX_TRY(draw_map(roll, request->base, err));
        }
        FX_TRY(check_alike(&own, path, header, first, err));
        FX_TRY(check_map(&own, path, &roll->map, err));
        if (senders[own.place])
            return fx_fail_with_hint(err, FX_ERR_DATA, "give one upload of each site",
                                     "'%s' and '%s' are both from the key %s", senders[own.place],
                                     path, fx_key_id_label(own.ids[own.place]).text);
        senders[own.place] = path;
    }
    /* Only files are numbered as their sites number them. */
    if (request->counts_from_base && request->has_number && request->number != header->round)
        return fx_fail_with_hint(err, FX_ERR_DATA, "wait for the uploads of that round",
                                 "the uploads are for round %d, and %s is %d", header->round,
                                 fx_option("round"), request->number);
    return check_complete(header, senders, request->count, err);
}

void fx_roll_release(fx_roll *roll)
{
    fx_map_release(&roll->map);
    fx_model_free(roll->base);
}
