/* The targets for a roster, and for the header of a masked upload. */
#include "pipelines/rounds/masks/roster.h"
#include "tests/fuzz/fuzz.h"

void fuzz_mask_header(fx_span input)
{
    fx_mask_header header;
    fx_error err = {0};
    if (!fuzz_accepts(fx_mask_header_parse(&header, input, &err), &err))
        return;
    fx_buf again = {0};
    fx_mask_header_append(&again, &header);
    promise(fx_span_equal(fx_buf_span(&again), input) && input.size <= FX_MAX_MASK_HEADER);
    promise(header.place < header.site_count);
    fx_buf_release(&again);
}

void fuzz_roster(fx_span input)
{
    fx_roster roster;
    fx_error err = {0};
    if (!fuzz_accepts(fx_roster_parse(&roster, input, &err), &err))
        return;
    promise(roster.count >= FX_MIN_ROSTER && roster.count <= FX_MAX_ROSTER);
    for (size_t i = 1; i < roster.count; i++)
        promise(memcmp(roster.sites[i - 1].key, roster.sites[i].key, FX_KEY_SIZE) < 0);
}
