"""Names, tables, look-ups and morphology."""

import subprocess
import sys

import numpy as np
import pytest
from nibabel.affines import from_matvec
from scipy import ndimage

from prepsig.anatomy.atlas import region_names
from prepsig.anatomy.morphology import dilate, spread
from prepsig.anatomy.names import freesurfer_names, is_brain, is_grey
from prepsig.anatomy.sampling import regrid, regrid_nearest
from prepsig.errors import InputError
from prepsig.imaging.image import Image


@pytest.mark.parametrize(
    ("names", "brain", "grey"),
    [
        ("ctx-lh-precuneus,Left-VentralDC,Vermis,Cerebellum Gray Matter,Other-Grey-Matter", 1, 1),
        ("Grey-Matter-Border,Ventral Diencephalon,Vermal lobules I-V,caudate head", 1, 1),
        ("Frontal eye field,Vent_Str_L", 1, 1),
        ("Left-Inf-Lat-Vent,CC_Central,Brainstem,Pons,CSF,Third Ventricle,White matter", 1, 0),
        ("Skull,AirCavity,CSF-ExtraCerebral,Head-ExtraCerebral,Background", 0, 0),
    ],
)
def test_names_tell_the_tissue(names, brain, grey):
    for name in names.split(","):
        assert (is_brain(name), is_grey(name)) == (brain, grey), name


def test_freesurfers_numbers():
    names = freesurfer_names()
    assert [names[n] for n in (10, 174, 2025)] == ["Left-Thalamus", "Pons", "ctx-rh-precuneus"]


def test_a_spreadsheets_table_is_read(tmp_path):
    table = tmp_path / "atlas.tsv"
    table.write_bytes("\ufeffname\tcolor\tindex\r\nnone\t\t0\r\nPré A\tred\t7\r\n\r\n".encode())
    assert region_names(tmp_path / "atlas.nii", table)[:2] == ("Pré A", "Grey-Matter-Border")
    with pytest.raises(InputError, match="needs both"):
        region_names(None, table)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("index,name\n1,a", "between tabs"),
        ("index\tname", "no regions"),
        ("index\tname\n1.5\ta", "whole number"),
        ("index\tname\n1", "no name"),
        ("index\tname\n1\ta\n1\tb", "1 is listed twice"),
    ],
)
def test_a_wrong_table_is_refused(tmp_path, text, cause):
    (table := tmp_path / "atlas.tsv").write_text(text)
    with pytest.raises(InputError, match=cause):
        region_names(tmp_path / "atlas.nii", table)


def test_dilation_is_by_a_ball_in_millimetres():
    mask, voxel_mm = np.random.default_rng(0).random((30, 25, 20)) > 0.998, np.array([1, 1.5, 2])
    distance = ndimage.distance_transform_edt(~mask, voxel_mm)
    grown = dilate(mask, 5, voxel_mm)
    assert grown[distance <= 4.95].all()
    assert not grown[distance > 5.06].any()


def test_labels_spread_to_their_reach_and_within_their_room():
    seeds, rooms = np.zeros((2, 14, 3, 3), np.uint16)
    seeds[1, 1, 1], seeds[6, 1, 1], rooms[3:] = 1, 2, 1
    grown = spread(seeds, np.ones(seeds.shape, bool), 8, np.full(3, 2.0), rooms=rooms)
    assert grown[:, 1, 1].tolist() == [0, 1, 1, 2, 2, 2, 2, 2, 2, 2, 2, 0, 0, 0]


def test_regridding_agrees_with_scipy():
    rng = np.random.default_rng(0)
    data = rng.integers(100, size=(20, 22, 24))
    matrix = from_matvec(np.eye(3) + rng.uniform(0, 0.2, (3, 3)), [1.1, 2.2, 0.3])
    linear, nearest = (
        ndimage.affine_transform(data.astype(float), matrix, output_shape=(9, 10, 11), order=order)
        for order in (1, 0)
    )
    assert np.allclose(regrid(Image(data, np.eye(4)), matrix, linear.shape), linear, atol=1e-3)
    assert (regrid_nearest(data, np.eye(4), matrix, nearest.shape) == nearest).all()


def test_the_options_are_imported_without_the_slow_libraries():
    code = "import sys, prepsig.anatomy.atlas; sys.exit('nilearn' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
