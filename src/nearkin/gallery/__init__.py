"""Enrol, verify, identify and search."""

from nearkin.gallery.gallery import Gallery
from nearkin.gallery.results import Candidate, Double, Enrolment, Entry, Identification, Neighbors
from nearkin.gallery.sqlite import is_gallery

__all__ = [
    "Candidate",
    "Double",
    "Enrolment",
    "Entry",
    "Gallery",
    "Identification",
    "Neighbors",
    "is_gallery",
]
