"""/proc and /sys as each board shows them, written from the kernel's and the vendors' documented formats."""

ARM_V80 = "fp asimd evtstrm crc32 cpuid"
ARM_V82 = "fp asimd evtstrm aes crc32 atomics fphp asimdhp cpuid asimdrdm lrcpc dcpop asimddp"


def make_arm_cpuinfo(core_count, features, footer=""):
    blocks = [
        f"processor\t: {n}\nFeatures\t: {features}\nCPU implementer\t: 0x41\n" for n in range(core_count)
    ]
    return "\n".join([*blocks, footer])


def make_x86_cpuinfo(core_count, threads_per_core):
    return "\n".join(
        f"processor\t: {n}\nmodel\t\t: 140\nmodel name\t: Intel(R) Core(TM) i5-1135G7\nphysical id\t: 0\n"
        f"core id\t\t: {n % core_count}\nflags\t\t: fpu sse4_2 avx2 avx512_vnni\nvmx flags\t: vnmi\n"
        for n in range(core_count * threads_per_core)
    )


def make_pi_tree(model, compatible, features):
    return {
        "proc/cpuinfo": make_arm_cpuinfo(4, features, f"Hardware\t: BCM2835\nModel\t\t: {model}\n"),
        "proc/device-tree/compatible": "\0".join([*compatible, ""]),
        "proc/device-tree/model": model + "\0",
    }


def make_jetson_tree(release, chip):
    return {
        "proc/cpuinfo": make_arm_cpuinfo(6, ARM_V82),
        "proc/device-tree/compatible": f"nvidia,p3768-0000+p3767-0005\0nvidia,{chip}\0",
        "proc/device-tree/model": "NVIDIA Jetson Developer Kit\0",
        "etc/nv_tegra_release": f"# R{release} (release), REVISION: 4.3, GCID: 1, BOARD: generic\n",
    }


PI_3 = make_pi_tree("Raspberry Pi 3 Model B Rev 1.2", ["raspberrypi,3-model-b", "brcm,bcm2837"], ARM_V80)
PI_4 = make_pi_tree("Raspberry Pi 4 Model B Rev 1.4", ["raspberrypi,4-model-b", "brcm,bcm2711"], ARM_V80)
PI_5 = make_pi_tree("Raspberry Pi 5 Model B Rev 1.0", ["raspberrypi,5-model-b", "brcm,bcm2712"], ARM_V82)
ORIN = make_jetson_tree(36, "tegra234")
THOR = make_jetson_tree(38, "tegra264")
ROCKCHIP = {
    "proc/cpuinfo": make_arm_cpuinfo(8, ARM_V82),
    "proc/device-tree/compatible": "radxa,rock-5b\0rockchip,rk3588\0",
    "proc/device-tree/model": "Radxa ROCK 5B\0",
}
X86 = {"proc/cpuinfo": make_x86_cpuinfo(2, 2)}
NVIDIA_CARD = {
    "proc/driver/nvidia/version": "NVRM version: NVIDIA UNIX Kernel Module  550.54.14\nGCC version: 12\n",
    "proc/driver/nvidia/gpus/0000:01:00.0/information": "Model: \t\t NVIDIA RTX A2000\nIRQ:   \t\t 150\n",
}


def select_files(tree, *names):
    return {name: tree[name] for name in names}


def write_tree(root, tree):
    for name, content in tree.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return root
