/* The scratch: rewinding gives back what came after the mark, and nothing before it. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "core/base/scratch.h"

/* Far more pushes than the stack could hold if none were given back. */
enum { ROUNDS = 100 };

static void rewinding_keeps_earlier_buffers(void **state)
{
    (void)state;
    fx_scratch scratch = {0};
    uint8_t *kept = fx_scratch_push(&scratch, 1);
    *kept = 7;
    fx_scratch_level mark = fx_scratch_mark(&scratch);
    for (size_t size = 1; size <= ROUNDS; size++) {
        memset(fx_scratch_push(&scratch, size), 0, size);
        memset(fx_scratch_push(&scratch, size), 0, size);
        fx_scratch_rewind(&scratch, mark);
        assert_int_equal(*kept, 7);
    }
    fx_scratch_rewind_all(&scratch);
    assert_int_equal(fx_scratch_mark(&scratch).depth, 0);
    fx_scratch_release(&scratch);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(rewinding_keeps_earlier_buffers)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
