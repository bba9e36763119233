"""The canary's one kernel, and the same arithmetic on the host.

It uses only 32-bit integers, so every GPU and every host must agree to the bit. PTX 6.0 dates from 2017: every
supported driver compiles it, and no CUDA toolkit is needed.
"""

from array import array

THREADS_PER_BLOCK = 256

# out[i] = mix(seed + i % period, rounds) ^ mask, and ran_on[block] = the SM that the block ran on.
PTX = b"""
.version 6.0
.target sm_50
.address_size 64

.visible .entry canary(
    .param .u64 out, .param .u64 ran_on,
    .param .u32 seed, .param .u32 period, .param .u32 rounds, .param .u32 mask)
{
    .reg .pred %again, %first;
    .reg .u32 %block, %thread, %width, %index, %x, %word, %left;
    .reg .u64 %base, %offset;

    mov.u32 %block, %ctaid.x;
    mov.u32 %thread, %tid.x;
    mov.u32 %width, %ntid.x;
    mad.lo.u32 %index, %block, %width, %thread;
    ld.param.u32 %word, [period];
    rem.u32 %x, %index, %word;
    ld.param.u32 %word, [seed];
    add.u32 %x, %x, %word;
    ld.param.u32 %left, [rounds];
ROUND:
    mad.lo.u32 %x, %x, 747796405, %left;
    shr.u32 %word, %x, 15;
    xor.b32 %x, %x, %word;
    sub.u32 %left, %left, 1;
    setp.ne.u32 %again, %left, 0;
    @%again bra ROUND;

    ld.param.u32 %word, [mask];
    xor.b32 %x, %x, %word;
    ld.param.u64 %base, [out];
    cvta.to.global.u64 %base, %base;
    mul.wide.u32 %offset, %index, 4;
    add.u64 %base, %base, %offset;
    st.global.u32 [%base], %x;

    ld.param.u64 %base, [ran_on];
    cvta.to.global.u64 %base, %base;
    mul.wide.u32 %offset, %block, 4;
    add.u64 %base, %base, %offset;
    mov.u32 %word, %smid;
    setp.eq.u32 %first, %thread, 0;
    @%first st.global.u32 [%base], %word;
    ret;
}
"""


def expected(seed: int, period: int, rounds: int, mask: int) -> bytes:
    """One period of the kernel's output."""
    words = array("I")
    for start in range(seed, seed + period):
        x = start
        for left in range(rounds, 0, -1):
            x = (x * 747796405 + left) & 0xFFFFFFFF
            x ^= x >> 15
        words.append(x ^ mask)
    return words.tobytes()
