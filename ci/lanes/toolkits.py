"""The lane that compiles the GPU code with the oldest and a recent nvcc, for each kind of card."""

import subprocess

from lanes.lane import ROOT, Lane, LaneError

# Cards of 8.6, 8.9 and 12.0 have fewer threads and less shared memory on an SM than 8.0 and 9.0.
ARCHITECTURES = {"12.0": "80;86;89;90", "13.0": "86;89;120"}
PACKAGES = ("cuda-nvcc-impl", "cuda-cudart-dev", "cuda-cudart-static", "libcublas-dev")


def toolkits(lane: Lane) -> None:
    """The GPU code compiled with nvcc 12.0 and 13.0, for sm_80 to sm_120"""
    lane.need("the setup", ROOT / "scripts" / "setup")
    for version, architectures in ARCHITECTURES.items():
        install = [str(ROOT / "scripts" / "conda-package"), f"cuda-version={version}", *PACKAGES]
        lane.need(f"CUDA {version}", *install)
        prefix = subprocess.run(install, capture_output=True, text=True, check=True).stdout.strip()
        settings = [
            "-DLOCKSTEP_CUDA=ON",
            "-DLOCKSTEP_WERROR=ON",
            f"-DCMAKE_CUDA_COMPILER={prefix}/bin/nvcc",
            f"-DCUDAToolkit_ROOT={prefix}/targets/x86_64-linux",
            f"-DCMAKE_CUDA_ARCHITECTURES={architectures}",
        ]
        try:
            lane.build_with(settings, "lockstep_gpu", suffix=f"-{version}")
            lane.note(f"nvcc {version} compiles for {architectures.replace(';', ', ')}")
        except LaneError as error:
            lane.fail(f"nvcc {version}: {error}")
